"""Tiny models in Hugging Face's format, and a hub on loopback that serves them."""

import hashlib
import json
from urllib.parse import unquote, urlsplit

TOKEN = "hf_MadeUpForTheseTests"
_LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_TEXT = {**_LAYERS, "intermediate_size": 32, "vocab_size": 100, "max_position_embeddings": 24}
_IMAGE = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}


def saved(folder, architecture="BertModel", shard="1GB", **settings):
    """The module, after saving it."""
    import torch
    import transformers

    kind = getattr(transformers, architecture)
    sizes = _IMAGE if "ResNet" in architecture else _TEXT
    torch.manual_seed(0)
    module = kind(kind.config_class(**sizes, **settings)).eval()
    module.save_pretrained(folder, max_shard_size=shard)
    return module


def edit_config(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


class Hub:
    """Answers as the hub does. `refusals` maps a repository to a status and an error code."""

    def __init__(self):
        self.commits, self.refs, self.refusals, self.requests = {}, {}, {}, []

    def publish(self, repository, files, ref="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[repository, commit], self.refs[repository, ref] = files, commit
        return commit

    @property
    def downloads(self):
        paths = [each.path for each in self.requests if each.command == "GET"]
        return [path.rpartition("/")[2] for path in paths if "/resolve/" in path]

    def __call__(self, request):
        self.requests.append(request)
        parts = urlsplit(request.path).path.removeprefix("/api/models").split("/")[1:]
        repository, ref = "/".join(parts[:2]), unquote(parts[3]) if parts[3:] else "main"
        commit = self.refs.get((repository, ref), ref)
        files, name = self.commits.get((repository, commit)), "/".join(parts[4:])
        # A gated model's files are listed to anyone.
        status, code = self.refusals.get(repository, (None, None))
        if status and (name or code != "GatedRepo"):
            echo = request.headers.get("authorization", "")
            return request.answer(status, headers={"X-Error-Code": code, "X-Error-Message": echo})
        if all(known != repository for known, _ in self.refs):
            return request.answer(401, headers={"X-Error-Code": "RepoNotFound"})
        if files is None or (name and name not in files):
            code = "RevisionNotFound" if files is None else "EntryNotFound"
            return request.answer(404, headers={"X-Error-Code": code})
        if not name:
            info = {"id": repository, "sha": commit, "siblings": [{"rfilename": f} for f in files]}
            return request.answer(200, json.dumps(info).encode())
        data = files[name]
        etag = hashlib.sha1(data).hexdigest()
        headers = {"X-Repo-Commit": commit, "ETag": etag, "content-length": len(data)}
        return request.answer(200, data * (request.command == "GET"), headers)


def variables(url, home):
    """What points a new process at that hub, and at a cache of its own."""
    return {
        "HF_ENDPOINT": url,
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_HUB_OFFLINE": "0",
        "HF_TOKEN": TOKEN,
        "no_proxy": "127.0.0.1",
    }


def point_at(url, home, monkeypatch):
    """The same for this process, whose client has read the variables already."""
    from huggingface_hub import constants

    from flopwatt.models import hub

    # Another test's hub may have listed other files under the same name.
    hub._listing.cache_clear()
    for name, value in variables(url, home).items():
        monkeypatch.setenv(name, value)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

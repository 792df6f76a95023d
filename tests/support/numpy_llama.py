"""The tiny Llama as a `Decoder` in NumPy, which can round as a runtime does, and have a fault."""

import numpy as np
from ml_dtypes import bfloat16

from flopwatt.backends.decoder import Decoder
from flopwatt.schema.result import Ran
from support.language_models import CONFIG, tiny_weights

_HEAD = CONFIG["hidden_size"] // CONFIG["num_attention_heads"]
_SHARING = CONFIG["num_attention_heads"] // CONFIG["num_key_value_heads"]


def _in_groups(values, most):
    groups = values.reshape(*values.shape[:-1], -1, 32)
    scale = np.abs(groups).max(axis=-1, keepdims=True) / most
    return (np.round(groups / scale) * scale).reshape(values.shape)


def _norm(x, weight):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + CONFIG["rms_norm_eps"]) * weight


def _rotated(x, positions):
    angles = positions[:, None] * CONFIG["rope_theta"] ** (-np.arange(0, _HEAD, 2) / _HEAD)
    (a, b), cos, sin = np.split(x, 2, axis=-1), np.cos(angles), np.sin(angles)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


class NumpyLlama:
    """A cached step rounds its activations and a whole run does not, as when kernels differ."""

    def __init__(self, precision="fp32", fault=None, batch=1, capacity=512):
        self.precision, self.fault, self.held, self.steps = precision, fault, 0, []
        self.weights = tiny_weights(seed=int(fault == "other weights"))
        for name, weight in self.weights.items():
            if precision == "int4" and "proj" in name:
                self.weights[name] = _in_groups(weight, 7.5)
        shape = (CONFIG["num_hidden_layers"], 2, batch, CONFIG["num_key_value_heads"])
        self.cache = np.zeros((*shape, capacity, _HEAD))

    def decoder(self):
        return Decoder(
            reset=self.reset,
            step=lambda tokens: self.run(tokens)[:, -1],
            logits=lambda logits: logits,
            inspect=lambda: Ran(device="cpu", precision=self.precision),
        )

    def reset(self, keep):
        if self.fault != "no reset" and not (keep and self.fault == "no partial reset"):
            self.held = keep

    def run(self, tokens):
        (batch, count), start, fault = tokens.shape, self.held, self.fault
        self.steps.append(count)
        self.held = end = start + count
        places = np.arange(start, end)
        seen = np.arange(self.cache.shape[-2])[: end + 2] <= places[:, None]
        if count == 1:
            late = fault == "late, deep in the cache" and start > 20
            places = places + {"late": 1, "early": -1}.get(fault, late)
            seen[:, end:] = fault == "sees past the end"
            seen[:, start] = fault != "misses itself" or not start
        elif fault == "not causal":
            seen[:, :end] = True
        if fault == "one row for all":
            tokens = tokens[:1].repeat(batch, axis=0)
        x = self.weights["model.embed_tokens.weight"][tokens].astype(float)
        for number in range(len(self.cache)):
            x = self._layer(number, x, places, seen, slice(start, end))
        x = _norm(x, self.weights["model.norm.weight"])
        logits = x @ self.weights["model.embed_tokens.weight"].T
        if fault == "last row":
            logits[-1] = logits[-1, :, ::-1]
        return logits.astype(np.float32)

    def _layer(self, number, x, places, seen, span):
        def weight(name):
            return self.weights[f"model.layers.{number}.{name}.weight"]

        def product(name, values):
            if len(places) == 1 and self.precision != "fp32":
                narrow = values.astype(bfloat16).astype(float)
                values = _in_groups(values, 127) if self.precision == "int4" else narrow
            return values @ weight(f"{name}_proj").T

        normed = _norm(x, weight("input_layernorm"))
        q, k, v = (
            product(f"self_attn.{name}", normed).reshape(*x.shape[:2], -1, _HEAD).swapaxes(1, 2)
            for name in "qkv"
        )
        self.cache[number, :, :, :, span] = _rotated(k, places), v
        k, v = self.cache[number, ..., : seen.shape[1], :].repeat(_SHARING, axis=2)
        scores = np.where(seen, _rotated(q, places) @ k.swapaxes(2, 3) / _HEAD**0.5, -np.inf)
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = (shares / shares.sum(axis=-1, keepdims=True)) @ v
        x = x + product("self_attn.o", mixed.swapaxes(1, 2).reshape(x.shape))
        normed = _norm(x, weight("post_attention_layernorm"))
        gate = product("mlp.gate", normed)
        return x + product("mlp.down", gate / (1 + np.exp(-gate)) * product("mlp.up", normed))


def original(tokens, first):
    return NumpyLlama().run(np.array([tokens]))[0, first:]

"""llama.cpp runs `.gguf` language models, and nothing else."""

from collections.abc import Mapping, Sequence
from functools import cache, partial

from flopwatt import Decoder, DecoderJob, Device, Job, Prepared, Unsupported
from flopwatt.backends.llamacpp import build, devices, ggml, readback
from flopwatt.backends.llamacpp.context import Context, Model
from flopwatt.backends.llamacpp.settings import settings_of, snippet


class LlamaCppBackend:
    def devices(self) -> Sequence[Device]:
        return devices.discover(ggml.devices())

    def versions(self) -> Mapping[str, str]:
        return build.versions()

    def prepare(self, job: Job) -> Prepared:
        raise Unsupported("llama.cpp runs only language models in .gguf files")

    def prepare_decoder(self, job: DecoderJob) -> Decoder:
        gpu = None if job.device.kind == "cpu" else devices.find(ggml.devices(), job.device)
        settings = settings_of(job)
        context = Context(Model(job.path, gpu), settings)
        return Decoder(
            reset=context.reset,
            step=context.step,
            wait=context.wait,
            logits=context.logits,
            inspect=cache(partial(readback.inspect, job, context)),
            cache_bits=ggml.bits(ggml.type_named(settings.cache)),
            device_bytes=partial(context.bytes_on, gpu.name) if gpu else None,
            warnings=() if gpu else build.warnings(ggml.cpu_features(), build.host_features()),
            snippet=tuple(snippet(settings, context.model.layers_on_gpu)),
        )

"""A job's threads, device and precision, as lines that a user can paste."""

from collections.abc import Iterator

from flopwatt.backends.base import Job
from flopwatt.backends.jax.devices import JaxDevice
from flopwatt.backends.jax.program import is_exact
from flopwatt.graph.data import DTYPES


def lines(job: Job, place: JaxDevice) -> Iterator[str]:
    if place.kind == "cpu":
        yield "import os"
        yield f"os.environ['PJRT_NPROC'] = '{job.threads}'  # before JAX starts"
    yield "import jax"
    if place.kind == "cpu":
        yield "jax.config.update('jax_cpu_enable_async_dispatch', False)"
    if job.precision == "fp64":
        yield "jax.config.update('jax_enable_x64', True)"
    if is_exact(job.precision, place):
        yield "jax.config.update('jax_default_matmul_precision', 'highest')"
    platform = (job.device.locator or "").rpartition(":")[0] or place.kind
    yield f"devices = {{d.id: d for d in jax.local_devices(backend={platform!r})}}"
    yield f"jax.config.update('jax_default_device', devices[{place.handle.id}])"
    name = DTYPES[job.precision].name
    yield f"dtype = jax.numpy.{name}  # for the inputs and weights of your function, under jax.jit"
    if kernel := job.options.get("attention"):
        yield f"implementation = {kernel!r}  # for jax.nn.dot_product_attention"

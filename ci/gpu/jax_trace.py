"""Records a small trace with JAX's profiler, for tests of the code that reads one."""

import shutil
import tempfile
from pathlib import Path

import jax
import numpy as np
from context import kept, sized
from goals import at_least, conclude

SIZE, CALLS = sized(1024, 64), 20


def main() -> None:
    draw = np.random.default_rng(0).standard_normal
    a, b = (jax.device_put(draw((SIZE, SIZE)).astype(jax.numpy.bfloat16)) for _ in range(2))
    product = jax.jit(jax.numpy.matmul)
    product(a, b).block_until_ready()
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.host_tracer_level = 0, 1
    options.enable_hlo_proto = False
    recording = kept(f"jax-gemm-{SIZE}-{CALLS}-calls.xplane.pb")
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            jax.block_until_ready([product(a, b) for _ in range(CALLS)])
        shutil.copy(next(Path(folder).rglob("*.xplane.pb")), recording)
    planes = list(jax.profiler.ProfileData.from_file(str(recording)).planes)
    events = {p.name: sum(1 for line in p.lines for _ in line.events) for p in planes}
    at_least("JAX's trace, events on the card", events.get("/device:GPU:0", 0), CALLS, events)


if __name__ == "__main__":
    conclude(main)

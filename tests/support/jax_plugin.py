"""A plugin that registers a real platform with JAX: a second CPU client, under the name `NPU`."""


def initialize():
    from jax._src import xla_bridge
    from jax._src.lib import xla_client

    def absent():
        raise RuntimeError("its driver is not loaded")

    xla_bridge.register_backend_factory("NPU", lambda: xla_client.make_cpu_client(num_devices=2))
    xla_bridge.register_backend_factory("absent", absent)

"""The LiteRT backend, which runs `.tflite` files. It uses only flopwatt's public names."""

from flopwatt.backends.litert.adapter import LiteRtBackend

backend = LiteRtBackend()

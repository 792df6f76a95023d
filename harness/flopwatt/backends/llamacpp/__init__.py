"""The llama.cpp backend. It uses only flopwatt's public names, as a third party's would."""

from flopwatt.backends.llamacpp.adapter import LlamaCppBackend

backend = LlamaCppBackend()

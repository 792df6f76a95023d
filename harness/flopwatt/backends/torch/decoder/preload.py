"""Imported for its effect: the seconds of imports that every model of transformers needs."""

from importlib import import_module

from flopwatt.backends import pretrained

pretrained.library("A language model on torch")
for name in ("modeling_utils", "modeling_layers", "generation.utils", "models.auto.modeling_auto"):
    import_module(f"transformers.{name}")

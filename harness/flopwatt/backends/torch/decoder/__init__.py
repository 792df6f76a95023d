"""Causal language models, through transformers, which only this package's modules import."""

"""Causal language models: the time to the first token, and of each later one."""

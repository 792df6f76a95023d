"""`devices` and `list`: what this installation can run, and on what."""

"""`load`: each case on each target in turn, behind a queue of requests."""

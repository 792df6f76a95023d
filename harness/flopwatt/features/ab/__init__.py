"""`ab`: two sides on one machine, in pairs of processes that take turns."""

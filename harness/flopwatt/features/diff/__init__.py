"""`diff`: compares a saved run with a baseline, and fails if it is worse."""

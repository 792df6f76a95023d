"""`diff`: stored runs as a gate."""

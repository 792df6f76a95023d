"""A graph's forward and backward pass."""

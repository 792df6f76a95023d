"""What a worker does to one case."""

"""Worker processes, which perform any task that the parent sends them."""

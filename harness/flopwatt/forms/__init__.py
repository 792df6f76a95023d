"""One folder for each kind of work."""

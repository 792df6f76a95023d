"""A user's own Python code, timed as it stands."""

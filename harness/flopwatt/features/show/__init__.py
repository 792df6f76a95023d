"""`show`: a run file as a table."""

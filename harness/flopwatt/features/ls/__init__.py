"""`ls`: the runs in a store."""

"""`publish`: adds runs to a store."""

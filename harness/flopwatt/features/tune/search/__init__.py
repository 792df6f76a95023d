"""Chooses which settings to try, and which is best. It starts no process."""

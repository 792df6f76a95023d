"""Planning, measuring and running. It names no form, feature or particular backend."""

"""`compare`: cases by targets, across runs."""

"""`compare`: a table of cases and targets from several runs."""

"""Which of the measured targets serves a rate within a p99, on how many devices, at what cost."""

"""Benchmarks that are written as pytest tests, which `ab` times from inside the test."""

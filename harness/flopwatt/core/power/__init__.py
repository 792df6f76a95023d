"""Reads the power sensors beside a measurement."""

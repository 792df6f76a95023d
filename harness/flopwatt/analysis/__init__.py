"""Calculations on run records that several features, or the core, share. No input or output."""

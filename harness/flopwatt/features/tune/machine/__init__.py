"""Trials on this machine: its workers, their cores, and the figures that they give."""

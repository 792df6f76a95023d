"""Collectives as documents: their tables, the matrix of pairs, and their answer."""

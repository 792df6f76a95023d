"""A workload written as a graph of ops, which every backend lowers."""

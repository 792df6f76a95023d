"""Runs on every node of a cluster, through Slurm."""

"""A run that the tasks of `srun` or `torchrun` make together. Rank 0 leads, and the rest follow."""

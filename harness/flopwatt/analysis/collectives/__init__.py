"""What collectives show: each sweep of sizes, the matrix of pairs, and slow ranks."""

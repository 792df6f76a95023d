"""`advise` for a language model: what a million tokens cost, and the best batch."""

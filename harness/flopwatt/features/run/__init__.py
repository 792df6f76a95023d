"""`run`: rounds of every case on every target."""

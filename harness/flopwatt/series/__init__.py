"""Which results belong together. Every command that reads several runs asks this package."""

"""The settings that the user's own commands apply and undo."""

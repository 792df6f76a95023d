"""The entry point of the `flopwatt` command. Each feature has its own command."""

"""Names the devices of a fleet that are unlike their peers."""

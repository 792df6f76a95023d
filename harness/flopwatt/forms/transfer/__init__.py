"""A copy between the host and a device."""

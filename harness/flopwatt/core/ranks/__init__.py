"""Cases that several processes do together, one for each rank."""

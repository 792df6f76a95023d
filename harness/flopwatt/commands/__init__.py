"""What several commands share: options, the RUN argument, gates and the driver."""

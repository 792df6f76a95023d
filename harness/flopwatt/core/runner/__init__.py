"""The parent: discovery, workers, rounds, time-outs and resume."""

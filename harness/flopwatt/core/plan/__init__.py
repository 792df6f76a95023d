"""From what the user asked for to cases, targets and a plan."""

"""One folder for each command, with its worker side, analysis and view."""

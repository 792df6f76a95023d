"""Worker processes: the parent's handle, the child's loop, and their messages."""

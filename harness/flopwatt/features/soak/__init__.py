"""`soak`: one worker for each device, all under load at the same time."""

"""Child processes: starting them, talking to them, and showing their progress."""

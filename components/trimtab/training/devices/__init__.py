"""Chooses a worker's device, tests it, and watches its memory."""

"""A group of workers as pods."""

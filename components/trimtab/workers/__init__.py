"""Starts a group of workers and watches it."""

"""Saves a model in training, and restores it."""

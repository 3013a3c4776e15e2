"""Compares a run's model with the one at the registry's alias."""

"""Compares a model with its builder trained in memory, and finds the cause of a gap."""

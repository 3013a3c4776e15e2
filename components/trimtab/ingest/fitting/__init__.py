"""Fits the encoding on the training rows."""

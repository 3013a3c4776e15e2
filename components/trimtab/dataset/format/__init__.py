"""Petastorm's format, and what Trimtab adds to it."""

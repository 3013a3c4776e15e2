"""Compares the rows that a model is fed, by our stream or a user's loader, with the stored ones."""

"""Finds and loads a stored model, ours or another's, and reads its outputs."""

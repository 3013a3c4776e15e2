"""Finds where and why a model stopped being finite, and warns of one that is unwell."""

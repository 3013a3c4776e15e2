"""Finds mistakes before a run starts, and for `trimtab check`."""

"""Scans of data and of models: for a run, and for `trimtab scan`."""

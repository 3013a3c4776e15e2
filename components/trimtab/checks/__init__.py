"""Verdicts on the data, the model and convergence."""

"""Averages trained models, and scores the candidates."""

"""Chooses rows by conditions on their columns, and reads as little as it can to find them."""

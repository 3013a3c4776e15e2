"""Gives each row its split and its place in the order."""

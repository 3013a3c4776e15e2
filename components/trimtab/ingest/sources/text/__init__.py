"""Reads CSV and JSON files."""

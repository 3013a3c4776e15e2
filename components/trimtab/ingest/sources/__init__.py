"""Reads each kind of source as a Spark frame."""

"""Starts Spark, and words its errors."""

"""Ways to run the step graph."""

"""The pipeline file as typed models, and the step graph."""

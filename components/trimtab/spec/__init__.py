"""The pipeline file as typed models, and the step graph."""

STORE_FOLDER = ".trimtab"

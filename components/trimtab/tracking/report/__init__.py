"""The run's report: one HTML file with no script, which loads nothing."""

ASSESSMENT_FILE = "assessment.json"
"""In the blend step's folder."""

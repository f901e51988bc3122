"""Showing a run to people: the HTML report, and the sheets for human judges."""

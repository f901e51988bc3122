"""Run a teacher over the rows of a file: read them, share out the work, and compare the results."""

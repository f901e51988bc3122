"""The sets of scores that `evaluate` offers, one file for each job."""

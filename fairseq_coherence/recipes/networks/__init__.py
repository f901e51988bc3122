"""The recipe generator's networks."""

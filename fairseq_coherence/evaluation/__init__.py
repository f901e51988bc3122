"""Score systems with a preset, and compare them."""

"""The tables of docs/results.md: one module of rows for each, and a runner."""

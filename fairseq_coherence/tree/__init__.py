"""Non-monotonic generation (Welleck et al. 2019): trees, oracles, roll-in, constraints and search."""

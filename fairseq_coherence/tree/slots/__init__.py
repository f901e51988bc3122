"""The policy of Welleck et al. 2019, which fills one slot at a time: roll-in, imitation and search."""

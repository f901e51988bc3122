"""Rollouts, baselines and the policy-gradient loss."""

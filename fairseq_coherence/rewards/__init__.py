"""Rewards for self-critical training, and the credit that each token gets."""

"""Evaluating Python targets, which may be slow, stochastic or unreliable, with minimal calls."""

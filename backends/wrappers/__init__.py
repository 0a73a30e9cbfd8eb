"""Wrappers that add input encoding, log scaling or several outputs to any model."""

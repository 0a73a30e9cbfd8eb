"""Metric definitions and their computation from a fitted model."""

"""Metrics, result records, the regression gate, storage and reports."""

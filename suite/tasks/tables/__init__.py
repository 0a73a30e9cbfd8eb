"""Tabular data: reading a table, and selecting and splitting its rows. It imports pandas."""

"""Figures plotted from saved records and arrays. Only this package imports matplotlib."""

"""Stored results: file I/O, formats and their migrations, and the output directory."""

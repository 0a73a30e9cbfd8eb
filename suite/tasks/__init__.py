"""Tasks to approximate: formulas, Python functions, regions, tables, and their samples."""

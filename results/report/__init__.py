"""Reports: case records rendered as tables, figures and files."""

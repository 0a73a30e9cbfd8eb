"""Loading spec files, and the built-in tasks, models and specs."""

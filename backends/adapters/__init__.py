"""One adapter for each framework that can train a network."""

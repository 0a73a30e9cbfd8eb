"""Model selection on the training rows: splitters, search spaces and successive halving."""

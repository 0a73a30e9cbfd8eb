"""Model configurations, and the adapters that fit them to arrays of training data."""

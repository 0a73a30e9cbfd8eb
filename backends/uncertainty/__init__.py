"""Prediction intervals and extrapolation horizons, estimated from the training rows only."""

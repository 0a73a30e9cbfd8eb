"""Predictors for pretrained models. Each framework is imported only when a model needs it."""

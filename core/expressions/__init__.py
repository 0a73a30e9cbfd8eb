"""The formula language of targets and of fitted models: parsing, evaluating and printing."""

"""Fitting a model that takes only numbers to a table with categories or missing values."""

from dataclasses import replace

import numpy as np

from ..encoding import Encoder
from ..interfaces import FitFunction, FitRequest, FitResult


def fit_encoded(fit: FitFunction, request: FitRequest) -> FitResult:
    """Call `fit` on an array, with an encoder that is learned from the training rows."""
    if isinstance(request.x, np.ndarray):
        return fit(request)
    encoder = Encoder.from_frame(request.x)
    encoded_request = replace(
        request,
        x=encoder(request.x),
        log_mask=encoder.expand_log_mask(request.log_mask),
        category_blocks=encoder.category_blocks,
    )
    return replace(fit(encoded_request), encoder=encoder)

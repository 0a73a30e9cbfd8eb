"""The model that `auto` builds when validation cannot separate its candidates."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ...core.arrays import Array
from ...core.timer import Duration
from ..interfaces import FitRequest, FitResult
from ..selection.consensus import compute_consensus
from ..selection.regions import Regions, clip_predictions
from ..tags import ModelTags
from .base import Model


class Ensemble(Model):
    """The consensus of `members`, with `weights` of shape (1 + regions, members)."""

    # Each member encodes and scales its own inputs.
    tags: ClassVar = ModelTags(accepts_dataframe=True, input_scale="raw")

    members: Sequence[Model]
    weights: np.ndarray[Any, Any]
    regions: Regions

    def fit(self, request: FitRequest) -> FitResult:
        full_fits = request.full_fit.member_fits if request.full_fit else [None] * len(self.members)
        fits = [
            member.fit_with_wrappers(replace(request, full_fit=full_fit))
            for member, full_fit in zip(self.members, full_fits, strict=True)
        ]
        return self.combine_fits(fits, request)

    def combine_fits(self, fits: Sequence[FitResult], request: FitRequest) -> FitResult:
        """Return the consensus of `fits`, which are those of `members` to `request`."""
        regions = self.regions.restrict_to_rows(request.x)
        return FitResult(
            partial(
                _predict_consensus, fits, self.weights, regions, np.quantile(request.y, [0, 1])
            ),
            [fit.native for fit in fits],
            sum((fit.duration for fit in fits if fit.duration), Duration()),
            member_fits=fits,
        )


def _predict_consensus(
    fits: Sequence[FitResult], weights: Array, regions: Regions, target_bounds: Array, x: Any
) -> Array:
    predictions = clip_predictions(np.column_stack([fit.predict(x) for fit in fits]))
    distances = regions.compute_distances(regions.scaler(x))
    # No fold tests more than one width. Further out, a member loses weight in proportion to that
    # distance, and to how many half-ranges its prediction lies outside the training targets.
    low, high = target_bounds
    excess = np.maximum(low - predictions, predictions - high).clip(0) / ((high - low) / 2 or 1)
    untested = (distances.max(axis=1, keepdims=True, initial=0) - 1).clip(0)
    weights = regions.compute_memberships(distances) @ weights / (1 + untested * excess)
    return compute_consensus(predictions, weights / weights.sum(axis=1, keepdims=True))

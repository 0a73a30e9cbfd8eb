"""Cross-validation by region: inside the training range, and beyond each of its sides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import MAX_ERROR, Array
from ...core.samples import AxisSide
from ...core.timer import Duration
from ...core.tracebacks import format_user_traceback
from ..fitting import SupportsFit, fit_model
from ..interfaces import FitRequest, FitResult
from .input_scaler import InputScaler, compute_edge_distances
from .splitters import Fold, make_edge_folds, make_random_folds

# The fraction of rows that each edge fold holds out per side. Each fold is one sample of the error
# growth, so with few inputs each side gets several folds.
_HOLDOUT_FRACTIONS_BY_INPUT_COUNT = {1: (0.06, 0.14, 0.26, 0.42), 2: (0.14, 0.36)}
_DEFAULT_HOLDOUT_FRACTIONS = (0.3,)
_MIN_TRAIN_FRACTION = 0.5  # applies when one fold holds out several sides
# If there are more sides than regions, all but the most influential ones share the last regions.
_MAX_REGION_COUNT, _SHARED_REGION_COUNT = 12, 4
_MAX_VALIDATION_ROW_COUNT = 2000  # per fold
# A point belongs half to a region at this fraction of the region's typical validation distance.
_TRANSITION_FRACTION = 0.03
# With fewer rows, a search result that has seen the validation rows would understate the errors.
MIN_ROW_COUNT_FOR_REUSE = 200


@dataclass(frozen=True)
class Regions:
    """The regions beyond the training range. Distances are in widths of that range."""

    scaler: InputScaler
    bounds: Array  # (2, inputs), scaled
    side_groups: list[list[AxisSide]]  # the sides of each region
    typical_distances: Array  # of each region's validation rows

    def compute_distances(self, points: Array) -> Array:
        """Return the (n, regions) distances of the scaled `points` into each region."""
        edge_distances = compute_edge_distances(points, self.bounds)
        columns = [_select_max_distances(edge_distances, sides) for sides in self.side_groups]
        return np.reshape(columns, (len(columns), len(points))).T

    def compute_memberships(self, distances: Array) -> Array:
        """Return (n, 1 + regions) fractions that sum to 1. Column 0 is the training range."""
        odds = np.minimum(distances / (_TRANSITION_FRACTION * self.typical_distances), 1e100)
        odds = np.column_stack([np.ones(len(odds)), odds])
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def restrict_to_rows(self, x: Any) -> Regions:
        """Return the regions beyond the range of `x`, a subset or superset of the training rows."""
        points = self.scaler(x)
        return replace(self, bounds=np.array([points.min(axis=0), points.max(axis=0)]))


class FoldPredictions(NamedTuple):
    """A model's results on the validation rows of all folds, each of shape (rows, outputs)."""

    values: Array  # `MAX_ERROR` where a refit failed
    stds: Array  # the predictive standard deviations, or 1 if the model has none
    duration: Duration
    refit_error: str | None  # from the first failed refit


class RegionalFolds:
    """Random folds, and edge folds for every side, regardless of where the task extrapolates.

    The attributes `row_indices`, `fold_indices`, `region_indices` and `distances` have one value
    for each validation row of each fold. Region 0 is the training range.
    """

    def __init__(
        self, request: FitRequest, *, is_encoded: bool = True, has_edges: bool = True
    ) -> None:
        self._request = replace(request, record_snapshots=False)
        scaler = InputScaler(request.x, request.log_mask, is_encoded=is_encoded)
        self.points = scaler(request.x)
        groups = _group_sides(self.points, request.y, scaler.splittable_axes) if has_edges else []
        side_groups: list[list[AxisSide]] = []
        self.folds: list[Fold] = []
        regions, distances = list[int](), list[Array]([np.empty(0)])
        for sides, (train, validation) in _iter_folds(request, groups, scaler.splittable_axes):
            validation = validation[:_MAX_VALIDATION_ROW_COUNT]
            edge_distances = compute_edge_distances(self.points[validation], self.points[train])
            fold_distances = _select_max_distances(edge_distances, sides)
            if not (is_used := (fold_distances > 0) | (not sides)).any():
                continue
            side_groups += [sides] if sides and sides not in side_groups else []
            self.folds.append(Fold(train, validation[is_used]))
            regions.append(len(side_groups))
            distances.append(fold_distances[is_used])
        validation_sets = [validation for _, validation in self.folds]
        self.row_indices = np.concatenate([np.empty(0, np.intp), *validation_sets])
        self.fold_indices = np.repeat(np.arange(len(self.folds)), list(map(len, validation_sets)))
        self.region_indices = np.array(regions, np.intp)[self.fold_indices]
        self.distances = np.concatenate(distances)
        typical_distances = [
            np.quantile(self.distances[self.region_indices == index + 1], 0.7)
            for index in range(len(side_groups))
        ]
        self.regions = Regions(
            scaler, np.empty(0), side_groups, np.array(typical_distances)
        ).restrict_to_rows(request.x)

    @property
    def random_folds(self) -> list[Fold]:
        return self.folds[: len(np.unique(self.fold_indices[self.region_indices == 0]))]

    def cross_validate(
        self,
        model: SupportsFit,
        full_fit: FitResult | None,
        output_index: int | None = None,
        *,
        max_train_count: int | None = None,
        fold_count: int | None = None,
    ) -> FoldPredictions:
        """Refit `model` on the first `fold_count` folds, for one output or all.

        Each refit uses up to `max_train_count` rows, and may reuse the search of `full_fit`.
        """
        request = self._request
        if output_index is not None and request.y.ndim > 1:
            request = request.select_output(output_index)
        request = replace(request, full_fit=full_fit)
        output_count = request.y[0].size
        results = [np.empty((2, 0, output_count))]
        duration, refit_error = Duration(), None
        for train, validation in self.folds[:fold_count]:
            result = np.ones((2, len(validation), output_count))
            x = request.select_rows(validation).x
            try:
                with fit_model(model, request.select_rows(train[:max_train_count])) as fit:
                    result[0] = fit.model.predict(x).reshape(result[0].shape)
                    if (stds := fit.model.predict_std(x)) is not None:
                        result[1] = stds.reshape(result[1].shape)
                duration += fit.model.duration or Duration()
            except Exception as error:
                refit_error = refit_error or format_user_traceback(error).partition("\n")[0]
                result[0] = MAX_ERROR
            results.append(result)
        values, stds = clip_predictions(np.concatenate(results, axis=1))
        return FoldPredictions(values, stds, duration, refit_error)


def clip_predictions(values: Array) -> Array:
    """Return `values` with NaN and overflow replaced by `MAX_ERROR`."""
    return np.asarray(np.fmin(values, MAX_ERROR).clip(-MAX_ERROR))


def _select_max_distances(edge_distances: Array, sides: Sequence[AxisSide]) -> Array:
    """Return each row's largest distance beyond any of `sides`, or 0 if there are none."""
    axes, bounds = [axis for axis, _ in sides], [int(sign > 0) for _, sign in sides]
    return np.asarray(edge_distances[:, axes, bounds].max(axis=1, initial=0))


def _group_sides(points: Array, y: Array, axes: list[int]) -> list[list[AxisSide]]:
    """Return the sides of each region. Inputs are ordered by their rank correlation with `y`."""
    if 2 * len(axes) <= _MAX_REGION_COUNT:
        return [[(axis, sign)] for axis in axes for sign in (-1, 1)]
    from scipy.stats import rankdata  # slow to import

    rows = slice(_MAX_VALIDATION_ROW_COUNT)
    x_ranks, y_ranks = (
        rankdata(values, axis=0) - (len(values) + 1) / 2
        for values in (points[rows, axes], y.reshape(len(y), -1)[rows])
    )
    correlations = np.abs(x_ranks.T @ y_ranks).max(axis=1) / (np.linalg.norm(x_ranks, axis=0) + 1)
    order = np.argsort(-correlations, kind="stable")
    sides = [(axes[index], sign) for index in order for sign in (-1, 1)]
    count = _MAX_REGION_COUNT - _SHARED_REGION_COUNT
    shared = [sides[count + start :: _SHARED_REGION_COUNT] for start in range(_SHARED_REGION_COUNT)]
    return [[side] for side in sides[:count]] + shared


def _iter_folds(
    request: FitRequest, side_groups: Sequence[list[AxisSide]], axes: Sequence[int]
) -> Iterator[tuple[list[AxisSide], Fold]]:
    """Yield random folds, and then edge folds, each with the sides that it holds out."""
    yield from (([], fold) for fold in make_random_folds(request, min_validation_count=1000))
    per_side = _HOLDOUT_FRACTIONS_BY_INPUT_COUNT.get(len(axes), _DEFAULT_HOLDOUT_FRACTIONS)
    for sides in side_groups:
        fractions = [
            1 - max((1 - fraction) ** len(sides), _MIN_TRAIN_FRACTION) for fraction in per_side
        ]
        yield from ((sides, fold) for fold in make_edge_folds(request, fractions, sides))

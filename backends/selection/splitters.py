"""Validation folds of the training rows: random folds, or edge folds that test extrapolation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Array
from ...core.columns import factorize_column, is_categorical, to_float_array
from ...core.samples import AxisSide
from ...core.seeding import make_rng
from ..interfaces import FitRequest

Indices = NDArray[np.intp]

EDGE_HOLDOUT_FRACTIONS = (0.2, 0.5)  # the fraction of rows that each edge fold holds out

_FOLD_COUNT = 5
_MIN_TRAIN_FRACTION = 0.2


class Fold(NamedTuple):
    """The row indices of one train-validation split."""

    train_indices: Indices
    validation_indices: Indices


def assign_folds(request: FitRequest) -> Indices:
    """Return each row's fold index in a random, grouped 5-fold split."""
    group_ids = _assign_group_ids(request)
    permutation = make_rng(request.seed, "folds").permutation(group_ids.max() + 1)
    return np.asarray(permutation[group_ids] % _FOLD_COUNT)


def make_random_folds(request: FitRequest, min_validation_count: int = 500) -> list[Fold]:
    """Return folds of a 5-fold split, until they validate on `min_validation_count` rows.

    Rows of one group, or with identical inputs, are always in the same fold.
    """
    fold_ids = assign_folds(request)
    folds: list[Fold] = []
    for fold_id in np.unique(fold_ids):
        validation_count = sum(len(fold.validation_indices) for fold in folds)
        is_train = fold_ids != fold_id
        if validation_count < min_validation_count and is_train.sum() > 1:
            folds.append(Fold(np.flatnonzero(is_train), np.flatnonzero(~is_train)))
    return _drop_unseen_categories(folds, request.x)


def make_edge_folds(
    request: FitRequest,
    holdout_fractions: Sequence[float] = EDGE_HOLDOUT_FRACTIONS,
    sides: Sequence[AxisSide] = (),
) -> list[Fold]:
    """Return folds that train on the inner rows and validate on the outer `holdout_fractions`.

    `sides` defaults to the task's extrapolation sides, or else to all. The result is empty if the
    inputs have too few levels to fit a trend to the inner rows.
    """
    columns = _extract_numeric_columns(request.x)
    all_sides = [(axis, sign) for axis in range(len(columns)) for sign in (-1, 1)]
    ranks = _compute_edge_ranks(columns, sides or request.extrapolation_sides or all_sides)
    thresholds, counts = np.unique(ranks, return_counts=True)
    train_fractions = counts.cumsum()[:-1] / len(ranks)
    feasible = np.flatnonzero(train_fractions >= _MIN_TRAIN_FRACTION)
    if not feasible.size:
        return []
    # Rows of equal rank stay together, so each fraction is rounded to the nearest threshold.
    indices = dict.fromkeys(
        feasible[np.abs(1 - fraction - train_fractions[feasible]).argmin()]
        for fraction in holdout_fractions
    )
    folds = [_split_by_group(ranks > thresholds[index], request) for index in indices]
    return _drop_unseen_categories(
        [fold for fold in folds if len(fold.train_indices) > 1], request.x
    )


def _drop_unseen_categories(folds: list[Fold], x: Any) -> list[Fold]:
    """Drop validation rows whose category is not in the training rows: many models reject it."""
    columns = [] if isinstance(x, np.ndarray) else [column for _, column in x.items()]
    for column in filter(is_categorical, columns):
        codes = factorize_column(column)[0]
        for index, (train, validation) in enumerate(folds):
            is_seen = np.isin(codes[validation], codes[train])
            # A category that identifies the groups is unseen in every row, as it will be in use.
            if is_seen.any():
                folds[index] = Fold(train, validation[is_seen])
    return folds


def _compute_edge_ranks(columns: Sequence[Array | None], sides: Sequence[AxisSide]) -> Array:
    """Return how close each row is to any of `sides`, from 0 (innermost) to 1 (outermost).

    Ranks make the result insensitive to log scaling and outliers.
    """
    result = np.zeros(next((len(column) for column in columns if column is not None), 1))
    for axis, column in enumerate(columns):
        signs = [sign for side_axis, sign in sides if side_axis == axis]
        if column is None or not signs:
            continue
        is_present = ~np.isnan(column)
        levels, codes, counts = np.unique(
            column[is_present], return_inverse=True, return_counts=True
        )
        # The two innermost levels always get rank 0, since a slope needs two training levels.
        if (outer_count := len(levels) - 2) >= len(signs):
            ranks = 2 * (counts.cumsum() - counts / 2)[codes] / is_present.sum() - 1
            ranks = np.abs(ranks) if len(signs) == 2 else (1 + signs[0] * ranks) / 2
            innermost = outer_count // 2 if len(signs) == 2 else 0 if signs[0] > 0 else outer_count
            ranks[(innermost <= codes) & (codes <= innermost + 1)] = 0
            result[is_present] = np.maximum(result[is_present], ranks.round(12))
    return result


def _split_by_group(is_outer: Any, request: FitRequest) -> Fold:
    """Return a fold that validates on outer rows, and trains on no group that it validates on.

    If the groups with outer rows own over a third of the inner rows, hold out a third of them.
    """
    is_held_out = is_outer
    if request.groups is not None:
        outer_groups = np.unique(request.groups[is_outer])
        if np.isin(request.groups[~is_outer], outer_groups).mean() > 1 / 3:
            outer_groups = make_rng(request.seed, "folds").permutation(outer_groups)[::3]
        is_held_out = np.isin(request.groups, outer_groups)
    return Fold(np.flatnonzero(~is_outer & ~is_held_out), np.flatnonzero(is_outer & is_held_out))


def _extract_numeric_columns(x: Any) -> list[Array | None]:
    """Return each column of `x` as floats, or None for a categorical one, which has no edge."""
    if isinstance(x, np.ndarray):
        return list(x.T)
    return [None if is_categorical(column) else to_float_array(column) for _, column in x.items()]


def _assign_group_ids(request: FitRequest) -> Indices:
    """Return an ID per row, shared by rows of one group or else by rows with identical inputs."""
    if request.groups is not None:
        return np.unique(request.groups, return_inverse=True)[1]
    group_ids = np.zeros(len(request.y), np.intp)
    for axis, column in enumerate(_extract_numeric_columns(request.x)):
        values = factorize_column(request.x.iloc[:, axis])[0] if column is None else column
        codes = np.unique(values, return_inverse=True)[1]
        group_ids = np.unique(group_ids * len(group_ids) + codes, return_inverse=True)[1]
        if group_ids.max() + 1 == len(group_ids):
            return np.arange(len(group_ids))
    return group_ids

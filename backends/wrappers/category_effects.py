"""Target encoding: replacing a category's indicator columns with each level's additive effect.

On hundreds of indicators, kernels and trees are slow to fit and learn little.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.timer import Duration, Timer
from ..interfaces import FitFunction, FitRequest, FitResult, Predictor
from ..selection.splitters import assign_folds

_MAX_INDICATOR_COUNT = 100  # above this count, the widest indicator blocks are replaced
_MAX_RETAINED_INDICATOR_COUNT = 20
_POLYNOMIAL_DEGREE = 6  # each numeric input gets a polynomial, fitted jointly with the effects
_RIDGE_PENALTIES = np.logspace(-10, 4, 29)


def fit_on_effects(fit: FitFunction, request: FitRequest) -> FitResult:
    """Call `fit`, with the widest blocks target-encoded if there are too many indicators."""
    if not (blocks := _select_wide_blocks(request.category_blocks)):
        return fit(request)
    with Timer() as timer:
        x, projection = _fit_effects(request, blocks)
    fitted = fit(replace(request, x=x, category_blocks=()))
    return replace(
        fitted,
        predictor=partial(_predict_projected, fitted.predictor, projection),
        std_predictor=(
            fitted.std_predictor and partial(_predict_projected, fitted.std_predictor, projection)
        ),
        formula_builder=None,
        rival_predictor=None,
        duration=timer.total + (fitted.duration or Duration()),
    )


def _predict_projected(predictor: Predictor, projection: Array, x: Array) -> Any:
    return predictor(x @ projection)


def _select_wide_blocks(blocks: Sequence[range]) -> list[range]:
    remaining = sorted(blocks, key=len)
    if sum(map(len, remaining)) <= _MAX_INDICATOR_COUNT:
        return []
    selected = []
    while sum(map(len, remaining)) > _MAX_RETAINED_INDICATOR_COUNT:
        selected.append(remaining.pop())
    return selected


def _fit_effects(request: FitRequest, blocks: Sequence[range]) -> tuple[Array, Array]:
    """Return the training inputs with `blocks` replaced, and the matrix that replaces them.

    The effects come from ridge regression. A training row gets those of the other folds, as in
    cross-fitted target encoding, so that its own target does not leak into its inputs.
    """
    x, y = request.x, request.y - request.y.mean()
    retained = np.setdiff1d(np.arange(x.shape[1]), np.concatenate(blocks))
    low, widths = x[:, retained].min(axis=0), np.ptp(x[:, retained], axis=0)
    scaled = 2 * (x[:, retained] - low) / np.where(widths, widths, 1) - 1
    basis = np.polynomial.legendre.legvander(scaled, _POLYNOMIAL_DEGREE)[:, :, 1:]
    design = np.hstack([x * ~np.isin(np.arange(x.shape[1]), retained), basis.reshape(len(x), -1)])
    design -= design.mean(axis=0)
    gram, moments = design.T @ design, design.T @ y

    def solve_ridge(holdout: Any) -> Array:
        """Return the coefficients fitted without the `holdout` rows, one column per penalty."""
        rows = design[holdout]
        eigenvalues, eigenvectors = np.linalg.eigh(gram - rows.T @ rows)
        is_nonzero = eigenvalues > 1e-9 * eigenvalues[-1]
        components = eigenvectors.T @ (moments - rows.T @ y[holdout]) * is_nonzero
        return np.asarray(
            eigenvectors @ (components[:, None] / (eigenvalues.clip(0)[:, None] + _RIDGE_PENALTIES))
        )

    def make_projection(coefficients: Array) -> Array:
        projection = np.zeros((x.shape[1], len(retained) + len(blocks)))
        projection[retained, np.arange(len(retained))] = 1
        for index, block in enumerate(blocks, len(retained)):
            projection[block, index] = coefficients[block]
        return projection

    fold_ids = assign_folds(request)
    fold_masks = [fold_ids == fold_id for fold_id in np.unique(fold_ids)]
    solutions = [(mask, solve_ridge(mask)) for mask in fold_masks]
    squared_errors = sum(
        ((design[mask] @ solution - y[mask, None]) ** 2).sum(axis=0) for mask, solution in solutions
    )
    best_index = int(np.argmin(squared_errors))
    projected = np.empty((len(x), len(retained) + len(blocks)))
    for mask, solution in solutions:
        projected[mask] = x[mask] @ make_projection(solution[:, best_index])
    return projected, make_projection(solve_ridge(slice(0))[:, best_index])

"""Polynomial least squares, with the degree selected by cross-validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.expressions.expression import MAX_FORMULA_LENGTH, Expression
from ...core.json_types import JsonObject
from .base import BoundingBox, BuiltinRegressor, select_by_one_standard_error, solve_least_squares
from .design_matrix import (
    compute_out_of_fold_residuals,
    count_levels,
    deduplicate_for_validation,
    make_group_folds,
    select_independent_columns,
)
from .legendre import Powers, build_legendre_design, build_monomial_formula, enumerate_powers

_MAX_AUTO_DEGREE = 20
_MAX_AUTO_TERMS = 500
_MAX_BLOCK_ELEMENTS = 10_000_000  # design matrix entries in memory at once


class PolynomialRegressor(BuiltinRegressor):
    """A polynomial of total `degree`, which "auto" selects by cross-validation."""

    def __init__(self, degree: int | str = "auto") -> None:
        self.degree = degree

    def _fit(self, x: Array, y: Array, groups: Any) -> None:
        self.box_ = BoundingBox.from_points(x)
        x = self.box_.normalize_points(x)
        self.powers_ = (
            _select_powers_by_cv(*deduplicate_for_validation(x, y, groups)[:2], groups)
            if self.degree == "auto"
            else _select_independent_powers(x, int(self.degree))
        )
        self.degree_, self.parameter_count_ = int(self.powers_[-1].sum()), len(self.powers_)
        self.max_abs_target_, y_mean = np.abs(y).max(), y.mean()
        block_size = _MAX_BLOCK_ELEMENTS // self.parameter_count_
        design = build_legendre_design(x[:block_size], self.powers_)
        target = y[:block_size] - y_mean
        # Incremental QR: the R factor has the same least-squares solution as the rows it replaces.
        for start in range(block_size, len(y), block_size):
            rows = slice(start, start + block_size)
            r = np.asarray(np.linalg.qr(np.column_stack([design, target]), mode="r"))
            design = np.vstack([r[:, :-1], build_legendre_design(x[rows], self.powers_)])
            target = np.append(r[:, -1], y[rows] - y_mean)
        self.coef_ = solve_least_squares(design, target)
        self.coef_[0] += y_mean

    def _predict(self, x: Array) -> Array:
        return build_legendre_design(self.box_.normalize_points(x), self.powers_) @ self.coef_

    def _build_formula(self, variables: Sequence[str]) -> Expression | None:
        if 30 * self.parameter_count_ > MAX_FORMULA_LENGTH:
            return None
        return build_monomial_formula(
            self.coef_, self.powers_, self.box_, variables, self.max_abs_target_
        )

    def get_selected_params(self) -> JsonObject:
        return {"degree": self.degree_} if self.degree == "auto" else {}


def _select_independent_powers(x: Array, degree: int) -> Powers:
    powers = enumerate_powers(degree, count_levels(x))
    # The rows are never sorted, so the first block covers the training region.
    design = build_legendre_design(x[: _MAX_BLOCK_ELEMENTS // len(powers)], powers)
    return powers[select_independent_columns(design, powers.sum(axis=1))[1]]


def _select_powers_by_cv(x: Array, y: Array, groups: Any) -> Powers:
    """Select the terms by leave-one-out error, or by grouped cross-validation with `groups`.

    The bases of successive degrees are nested, so one QR factorization scores them all.
    """
    if len(y) <= x.shape[1] + 1:  # the rows determine at most a plane, with none to hold out
        return _select_independent_powers(x, 1)
    max_terms = max(min(_MAX_AUTO_TERMS, len(y) - 2), x.shape[1] + 1)
    powers = enumerate_powers(_MAX_AUTO_DEGREE, count_levels(x), max_terms)
    x, y = x[: _MAX_BLOCK_ELEMENTS // len(powers)], y[: _MAX_BLOCK_ELEMENTS // len(powers)]
    basis, selected = select_independent_columns(
        build_legendre_design(x, powers), powers.sum(axis=1)
    )
    term_counts = np.unique(np.bincount(powers[selected].sum(axis=1)).cumsum())
    residual, leverage = y - y.mean(), np.zeros(len(y))
    squared_errors: list[Array] = []
    for block in np.split(basis, term_counts[:-1], axis=1):
        residual = residual - block @ (block.T @ residual)
        leverage += np.einsum("ij,ij->i", block, block)
        squared_errors.append((residual / np.maximum(1 - leverage, 1e-12)) ** 2)
    if groups is not None:
        folds = make_group_folds(groups[: len(y)])
        squared_errors = [
            compute_out_of_fold_residuals(basis[:, :count], y - y.mean(), folds) ** 2
            for count in term_counts
        ]
    return powers[selected[: term_counts[select_by_one_standard_error(squared_errors, y)]]]

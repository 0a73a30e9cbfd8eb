"""An additive model of cubic splines with a curvature penalty. The linear part is unpenalized."""

from typing import Any

import numpy as np
from scipy import linalg
from scipy.interpolate import BSpline

from ...core.arrays import MAX_ERROR, Array
from .base import BoundingBox, BuiltinRegressor, solve_least_squares
from .design_matrix import (
    compute_out_of_fold_residuals,
    deduplicate_for_validation,
    make_group_folds,
    select_independent_columns,
)

_PENALTIES = np.logspace(-18, 3, 43)  # relative to the largest squared singular value


class SplineRegressor(BuiltinRegressor):
    """A sum of one penalized cubic spline per input, each with at most `knots` knots.

    Cross-validation selects the penalty. Outside the training range the model is linear.
    """

    def __init__(self, knots: int | str = "auto") -> None:
        self.knots = knots

    def _fit(self, x: Array, y: Array, groups: Any) -> None:
        self.box_ = BoundingBox.from_points(x)
        x, y, counts = deduplicate_for_validation(self.box_.normalize_points(x), y, groups)
        row_count, input_count = x.shape
        auto_knots = min(int(2 * row_count**0.5 / input_count), (row_count - 1) // input_count - 1)
        max_knots = self.knots if isinstance(self.knots, int) else max(2, min(auto_knots, 64))
        bases = [
            _build_spline_basis(np.unique(column), max_knots, self.knots == "auto")
            for column in x.T
        ]
        row_weights = np.sqrt(counts)[:, None]
        linear_design = np.column_stack([np.ones(row_count), x]) * row_weights
        spline_design = row_weights * np.hstack(
            [basis(column) for basis, column in zip(bases, x.T, strict=True)]
        )
        target = (y - y.mean()) * row_weights[:, 0]

        linear_basis, selected = select_independent_columns(
            linear_design, np.sign(np.arange(input_count + 1))
        )
        spline_coef = _fit_ridge_cv(spline_design, target, linear_basis, counts, groups)
        self.linear_coef_ = np.zeros(input_count + 1)
        self.linear_coef_[selected] = solve_least_squares(
            linear_design[:, selected], target - spline_design @ spline_coef
        )
        self.linear_coef_[0] += y.mean()
        offsets = np.cumsum([basis.c.shape[1] for basis in bases])[:-1]
        self.splines_ = [
            BSpline(basis.t, basis.c @ coefficients, basis.k)
            for basis, coefficients in zip(bases, np.split(spline_coef, offsets), strict=True)
        ]
        self.parameter_count_ = len(selected) + len(spline_coef)

    def _predict(self, x: Array) -> Array:
        x = self.box_.normalize_points(x)
        predictions: Array = self.linear_coef_[0] + x @ self.linear_coef_[1:]
        for spline, column in zip(self.splines_, x.T, strict=True):
            clipped = column.clip(-1, 1)
            predictions += spline(clipped) + spline(clipped, 1) * (column - clipped)
        return predictions


class LogSplineRegressor(SplineRegressor):
    """A spline for the logarithm of a positive target, on compressed nonnegative inputs."""

    def _fit(self, x: Array, y: Array, groups: Any) -> None:
        self.is_compressed_, self.is_log_target_ = x.min(axis=0) >= 0, bool(y.min() > 0)
        columns = x[:, self.is_compressed_]
        # arcsinh is linear below this scale, so unlike a logarithm it is defined at zero and below.
        self.linear_scales_ = np.maximum(np.median(columns, axis=0), 0.3 * columns.mean(axis=0)) / 4
        super()._fit(self._compress_inputs(x), np.log(y) if self.is_log_target_ else y, groups)

    def _predict(self, x: Array) -> Array:
        values = super()._predict(self._compress_inputs(x))
        return np.exp(values.clip(max=np.log(MAX_ERROR))) if self.is_log_target_ else values

    def _compress_inputs(self, x: Array) -> Array:
        compressed = x.copy()
        compressed[:, self.is_compressed_] = np.arcsinh(
            x[:, self.is_compressed_] / self.linear_scales_
        )
        return compressed


def _build_spline_basis(levels: Array, max_knots: int, is_automatic: bool) -> Any:
    """Return cubic splines whose second derivatives are hat functions of equal L2 norm."""
    # With few levels each one is a knot, or the spline could not interpolate their means.
    knot_count = len(levels) if is_automatic and len(levels) <= 12 else min(max_knots, len(levels))
    knots = np.unique(np.quantile(levels, np.linspace(0, 1, max(knot_count, 2))).round(12))
    padded_knots = np.concatenate([knots[:1], knots, knots[-1:]])
    hat_coefficients = np.diag(1 / np.sqrt(padded_knots[2:] - padded_knots[:-2]))
    # An input with two levels has no curvature, so its basis is zero.
    return BSpline(padded_knots, hat_coefficients * (len(levels) > 2), 1).antiderivative(2)


def _fit_ridge_cv(
    design: Array, target: Array, linear_basis: Array, counts: Array, groups: Any
) -> Array:
    """Return the ridge coefficients of `design` at the penalty with the least held-out error.

    The orthonormal columns of `linear_basis` are fitted too, without a penalty. Validation is
    leave-one-out, or grouped if `groups` is given.
    """
    coefficients = np.zeros(design.shape[1])
    is_nonzero = design.any(axis=0)
    if not is_nonzero.all():
        if is_nonzero.any():
            coefficients[is_nonzero] = _fit_ridge_cv(
                design[:, is_nonzero], target, linear_basis, counts, groups
            )
        return coefficients
    tolerance = 1e-11 * np.linalg.norm(design)
    design, target = (
        values - linear_basis @ (linear_basis.T @ values) for values in (design, target)
    )
    u, s, vt = linalg.svd(design, full_matrices=False, check_finite=False)
    if not (is_significant := s > tolerance).any():
        return coefficients
    u, s, vt = u[:, is_significant], s[is_significant], vt[is_significant]
    projection, u_squared = u.T @ target, u**2
    # Residuals and 1 - leverage are computed as their unpenalized values plus the penalty's effect,
    # which stays exact when the spline interpolates.
    base_residual = target - u @ projection
    base_complement = np.maximum(1 - (linear_basis**2).sum(axis=1) - u_squared.sum(axis=1), 0)
    if len(s) + linear_basis.shape[1] == len(target):
        base_residual = base_complement = np.zeros(len(target))
    penalties, errors = _PENALTIES * s[0] ** 2, []
    for penalty in penalties:
        if groups is None:
            shrinkage = penalty / (s**2 + penalty)
            residual = (u @ (shrinkage * projection) + base_residual) / np.maximum(
                u_squared @ shrinkage + base_complement, 1e-300
            )
        else:
            residual = compute_out_of_fold_residuals(
                np.hstack([linear_basis, u]),
                target,
                make_group_folds(groups),
                penalties=np.append(np.zeros(linear_basis.shape[1]), penalty / s**2),
            )
        errors.append(np.mean(residual**2 / counts))
    best_penalty = penalties[np.argmax(np.array(errors) <= min(errors) * (1 + 1e-6))]
    return np.asarray(vt.T @ (s**2 / (s**2 + best_penalty) * projection / s))

"""Least squares for badly scaled columns. Matrices are transposed: (columns, samples)."""

import numpy as np

from ....core.arrays import Array


def replace_non_finite(values: Array) -> Array:
    """Return `values` with NaN and infinity replaced by 0."""
    return np.where(np.isfinite(values), values, 0)


def compute_row_dot_products(a: Array, b: Array) -> Array:
    """Return the dot product of each row of `a` with the same row of `b`."""
    return np.asarray(np.einsum("ij,ij->i", a, b))


def solve_scaled_least_squares(columns: Array, target: Array) -> Array:
    """Solve `coefficients @ columns = target`, treating non-finite entries as 0."""
    columns, target = replace_non_finite(columns), replace_non_finite(target)
    scales = np.abs(columns).max(axis=1) + 1e-300
    return np.asarray(np.linalg.lstsq(columns.T / scales, target, rcond=1e-13)[0] / scales)


def compute_covariance_root(jacobian: Array) -> Array:
    """Return R such that `R @ R.T` is the covariance of the parameters for unit noise."""
    norms = np.sqrt(compute_row_dot_products(jacobian, jacobian)) + 1e-300
    _, s, vt = np.linalg.svd(np.linalg.qr(jacobian.T / norms, mode="r"))
    return np.asarray(vt.T / (np.pad(s, (0, len(norms) - len(s))) + 1e-13) / norms[:, None])

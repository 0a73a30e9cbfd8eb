"""Duplicate rows, collinear columns and grouped cross-validation of a design matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from ...core.arrays import Array

MAX_DISCRETE_LEVELS = 4
# The fraction of its norm that a column must retain after the simpler columns are projected out.
_COLLINEARITY_TOLERANCE = 1e-11


def count_levels(x: Array) -> NDArray[np.intp]:
    """Return the number of distinct values in each column. A count over 1,000 is a lower bound."""
    prefix_counts = [len(np.unique(column[:2000])) for column in x.T]
    return np.array([
        count if count > 1000 else len(np.unique(column))
        for count, column in zip(prefix_counts, x.T, strict=True)
    ])  # fmt: skip


def label_duplicate_rows(x: Array) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the first index of each distinct row, ascending, and each row's index into those."""
    if len(np.unique(x[:, 0])) == len(x):
        return np.arange(len(x)), np.arange(len(x))
    # Adding 0.0 turns -0.0 into 0.0, so that equal rows have equal bytes.
    row_bytes = np.ascontiguousarray(x + 0.0).view(f"V{8 * x.shape[1]}").ravel()
    _, first_indices, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
    return np.sort(first_indices), first_indices.argsort().argsort()[inverse]


def merge_duplicate_rows(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """Return the distinct rows of `x` in their original order, with mean targets and counts."""
    first_indices, labels = label_duplicate_rows(x)
    if len(first_indices) == len(x):
        return x, y, np.ones(len(y))
    counts = np.bincount(labels).astype(np.float64)
    return x[first_indices], np.bincount(labels, y) / counts, counts


def deduplicate_for_validation(
    x: Array, y: Array, groups: Any = None
) -> tuple[Array, Array, Array]:
    """Merge replicates, which would leak into leave-one-out validation. Return x, y and counts.

    If every input is discrete, only rows that also have equal targets are merged: leaving out a
    whole level could never show curvature, and a curve through so few levels cannot oscillate far.
    With `groups` nothing is merged, because validation then leaves out whole groups.
    """
    if groups is not None:
        return x, y, np.ones(len(y))
    if count_levels(x).max() > MAX_DISCRETE_LEVELS:
        return merge_duplicate_rows(x, y)
    rows, y, counts = merge_duplicate_rows(np.column_stack([x, y]), y)
    return rows[:, :-1], y, counts


def make_group_folds(groups: Any, max_folds: int = 5) -> list[NDArray[np.bool_]]:
    """Return the mask of held-out rows for each fold. Rows with equal `groups` share a fold."""
    fold_indices = np.unique(groups, return_inverse=True)[1] % max_folds
    return [fold_indices == index for index in np.unique(fold_indices)]


def compute_out_of_fold_residuals(
    basis: Array, y: Array, folds: list[NDArray[np.bool_]], penalties: Array | float = 0.0
) -> Array:
    """Return the held-out residuals of ridge regression on the orthonormal columns of `basis`."""
    residuals = np.empty(len(y))
    for holdout in folds:
        rows = basis[holdout]
        gram = np.diag(1 + 1e-12 + np.broadcast_to(penalties, basis.shape[1])) - rows.T @ rows
        moments = basis.T @ y - rows.T @ y[holdout]
        residuals[holdout] = y[holdout] - rows @ np.linalg.solve(gram, moments)
    return residuals


def select_independent_columns(
    design: Array, degrees: NDArray[np.intp]
) -> tuple[Array, NDArray[np.intp]]:
    """Return an orthonormal basis of `design` and the indices of linearly independent columns.

    Columns with lower `degrees` are preferred. Least squares would otherwise split a coefficient,
    such as the intercept, among columns that agree at the samples and nowhere else.
    """
    norms = np.maximum(np.sqrt(np.einsum("ij,ij->j", design, design)), np.sqrt(len(design)) / 1e3)
    q, r = linalg.qr(design, mode="economic", check_finite=False)
    if len(r) == len(degrees) and (np.abs(r.diagonal()) > _COLLINEARITY_TOLERANCE * norms).all():
        return q, np.arange(len(degrees))
    # The columns of `r` have the same inner products as those of `design`, and far fewer rows.
    basis, selected = np.empty((len(r), 0)), []
    for degree in np.unique(degrees):
        columns = np.flatnonzero(degrees == degree)
        block = r[:, columns] / norms[columns]
        for _ in range(2):  # one Gram-Schmidt pass leaves too much round-off
            block = block - basis @ (basis.T @ block)
        block_q, block_r, pivots = linalg.qr(
            block, mode="economic", pivoting=True, check_finite=False
        )
        rank = int((np.abs(block_r.diagonal()) > _COLLINEARITY_TOLERANCE).sum())
        basis = np.hstack([basis, block_q[:, :rank]])
        selected += sorted(columns[pivots[:rank]])
    return q @ basis, np.array(selected)

"""Sorting and hashing rows by value, so that results do not depend on a file's row order."""

from collections.abc import Sequence
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import Array
from ....core.columns import Column, factorize_column, is_categorical, to_float_array
from ....core.fingerprints import compute_fingerprint

Indices = NDArray[np.intp]


def to_sort_key(column: Column) -> Array:
    """Return a float key for each value of `column`, which does not depend on the other rows."""
    if not is_categorical(column):
        values = to_float_array(column)
        return np.where(np.isnan(values), np.inf, values + 0.0)
    codes, labels = factorize_column(column)
    return np.array([float(int(compute_fingerprint(label)[:13], 16)) for label in labels])[codes]


def sort_rows(columns: Sequence[Array], rows: Indices) -> tuple[Indices, Indices]:
    """Return `rows` sorted lexicographically by `columns`, and their dense ranks."""
    rows = rows[np.argsort(columns[0][rows])]
    values = columns[0][rows]
    is_run_start = np.append(True, values[1:] != values[:-1])[: len(rows)]
    for column in columns[1:]:
        # Only the rows that are still tied are sorted again, and they are usually few.
        tied = np.flatnonzero(~(is_run_start & np.append(is_run_start[1:], True)))
        if not tied.size:
            break
        # NumPy sorts complex numbers by real part, then by imaginary part.
        order = np.argsort(is_run_start.cumsum()[tied] + 1j * column[rows[tied]].clip(max=1e300))
        rows[tied] = rows[tied][order]
        values = column[rows[tied]]
        is_run_start[tied[1:]] |= values[1:] != values[:-1]
    return rows, is_run_start.cumsum() - 1


def factorize_rows(columns: Sequence[Array], rows: Indices) -> Indices:
    """Return the dense rank of each of `rows`, which is equal for rows equal in `columns`."""
    order, sorted_ranks = sort_rows([column[rows] for column in columns], np.arange(len(rows)))
    ranks = np.empty(len(rows), np.intp)
    ranks[order] = sorted_ranks
    return ranks


def hash_rows(inputs: Sequence[Array], targets: Sequence[Array], parts: Sequence[Indices]) -> str:
    """Return a digest of the values of `inputs` and `targets` at the rows of each of `parts`."""
    digest = sha256()
    for rows in parts:
        for columns in (inputs, targets):
            digest.update(
                np.column_stack(columns).take(rows, axis=0).astype("<f8", copy=False).data
            )
    return digest.hexdigest()[:16]

"""Polynomials in a Legendre basis, which stays well conditioned at high degree."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.polynomial import Legendre, Polynomial, legendre
from numpy.typing import NDArray

from ...core.arrays import Array
from ...core.expressions.builders import (
    build_monomial,
    build_scaled_variable,
    build_weighted_sum,
    choose_scale,
)
from ...core.expressions.expression import Expression
from .base import BoundingBox

Powers = NDArray[np.intp]  # exponents, of shape (terms, inputs)

_MAX_FORMULA_DEGREE = 20
_FORMULA_TOLERANCE = 1e-8


def enumerate_powers(degree: int, level_counts: Iterable[int], max_terms: float = np.inf) -> Powers:
    """Return the exponents of every monomial up to total `degree`, lowest degree first.

    Stop before the first degree that would exceed `max_terms`. Each input's exponent stays below
    its entry in `level_counts`, because higher powers are collinear with lower ones at its levels.
    """
    limits = np.fromiter(level_counts, np.intp)
    powers = layer = np.zeros((1, len(limits)), dtype=np.intp)
    for _ in range(degree):
        # Incrementing only the last nonzero exponent, or a later one, generates no duplicates.
        last_axes = ((layer > 0) * np.arange(len(limits))).max(axis=1, initial=0)
        can_increment = (layer + 1 < limits) & (np.arange(len(limits)) >= last_axes[:, None])
        if len(powers) + can_increment.sum() > max_terms:
            break
        rows, axes = np.nonzero(can_increment)
        layer = layer[rows]
        layer[np.arange(len(rows)), axes] += 1
        powers = np.vstack([powers, layer])
    return powers


def build_legendre_design(x: Array, powers: Powers) -> Array:
    """Return the design matrix, of shape (samples, terms), for `x` normalized to [-1, 1]."""
    design = np.ones((len(powers), len(x)))
    for column, exponents in zip(x.T, powers.T.tolist(), strict=True):
        factors = legendre.legvander(column, max(exponents)).T
        # A loop is faster than broadcasting, because most exponents are zero.
        for term_index, exponent in enumerate(exponents):
            if exponent:
                design[term_index] *= factors[exponent]
    return design.T


def build_monomial_formula(
    coefficients: Array,
    powers: Powers,
    box: BoundingBox,
    variables: Sequence[str],
    magnitude: float,
) -> Expression | None:
    """Convert a Legendre series on `box` to a sum of monomials.

    Return None if the degree is too high, or if cancellation would cause an error that is not
    negligible relative to `magnitude`.
    """
    if powers.max() > _MAX_FORMULA_DEGREE:
        return None
    # A monomial that was dropped as collinear may still occur in the expansion of another term.
    by_powers = dict(zip(map(tuple, powers.tolist()), coefficients, strict=True))
    powers = enumerate_powers(int(powers.sum(axis=1).max()), powers.max(axis=0) + 1)
    coefficients = np.array([by_powers.get(tuple(row), 0.0) for row in powers.tolist()])
    scales = np.array([choose_scale(half_width) for half_width in box.half_width])
    # An expansion about zero is the most readable. One about the center has far less cancellation.
    for origin in (np.where(np.abs(box.center) > 2 * box.half_width, box.center, 0.0), box.center):
        scaled_box = BoundingBox((box.center - origin) / scales, box.half_width / scales)
        weights = _build_monomial_conversion_matrix(powers, scaled_box) @ coefficients
        max_values = np.prod((np.abs(scaled_box.center) + scaled_box.half_width) ** powers, axis=1)
        if np.finfo(float).eps * (np.abs(weights) @ max_values) <= _FORMULA_TOLERANCE * magnitude:
            inputs = list(map(build_scaled_variable, variables, origin, scales, strict=True))
            return build_weighted_sum(
                weights[::-1], [build_monomial(row, inputs) for row in powers[::-1]]
            )
    return None


def _build_monomial_conversion_matrix(powers: Powers, box: BoundingBox) -> Array:
    conversion = np.ones((len(powers), len(powers)))
    for center, half_width, exponents in zip(box.center, box.half_width, powers.T, strict=True):
        axis_conversion = np.zeros((exponents.max() + 1,) * 2)
        for degree in range(len(axis_conversion)):
            basis = Legendre.basis(degree, domain=[center - half_width, center + half_width])
            axis_conversion[: degree + 1, degree] = basis.convert(kind=Polynomial).coef
        conversion *= axis_conversion[np.ix_(exponents, exponents)]
    return conversion

"""The coordinates of the search: the original ones, unless their offset or scale is extreme."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ....core.arrays import Array, compute_rms
from ....core.expressions.builders import build_scaled_variable
from ....core.expressions.expression import Expression
from ..base import BoundingBox
from ..design_matrix import MAX_DISCRETE_LEVELS, count_levels
from .dataset import Dataset
from .expression_tree import Sum, Term, walk_terms
from .printer import format_formula


@dataclass(frozen=True)
class InputTransform:
    """The change of coordinates to `(x - origin) / input_scales` and `y / target_scale`."""

    origin: Array
    input_scales: Array
    target_scale: float

    @classmethod
    def from_data(cls, x: Array, y: Array, centering_threshold: float) -> Self:
        """Fit the transform, centering inputs over `centering_threshold` half-widths from zero."""
        box = BoundingBox.from_points(x)
        origin = np.where(
            np.abs(box.center) > centering_threshold * box.half_width, box.center, 0.0
        )
        return cls(
            origin,
            _choose_decimal_scale(np.abs(x - origin).max(axis=0)),
            float(_choose_decimal_scale(compute_rms(y))),
        )

    def build_dataset(self, x: Array, y: Array) -> Dataset:
        """Return `x` and `y` in the transformed coordinates, with unit weights."""
        scaled_x = (x - self.origin) / self.input_scales
        return Dataset(
            scaled_x,
            y / self.target_scale,
            weights=np.ones(len(y)),
            is_continuous=count_levels(x) > MAX_DISCRETE_LEVELS,
            is_positive=(scaled_x >= 0).all(axis=0),
            effective_row_count=len(y),
        )

    def is_representable(self, expression: Sum) -> bool:
        """Return whether the coefficients stay within float range in the original coordinates."""
        return all(
            np.abs(term.powers) @ np.abs(np.log10(self.input_scales)) < 260
            for term in walk_terms(expression)
        )

    def build_formula(self, expression: Sum, variables: Sequence[str]) -> Expression:
        """Return `expression` as a formula in the original coordinates, named by `variables`."""
        return format_formula(
            tuple(self._to_original_scale(term, self.target_scale) for term in expression),
            list(map(build_scaled_variable, variables, self.origin, strict=True)),
        )

    def _to_original_scale(self, term: Term, output_scale: float = 1.0) -> Term:
        scale = float(output_scale / np.prod(self.input_scales**term.powers))
        coefficient = term.coefficient * scale
        if term.is_fixed and scale != 1:
            coefficient = float(f"{coefficient:.15g}")  # removes the scaling's round-off
        factors = tuple(
            factor._replace(argument=tuple(map(self._to_original_scale, factor.argument)))
            for factor in term.factors
        )
        return Term(coefficient, term.powers, factors, term.is_fixed)


class TransformedExpression(NamedTuple):
    """An expression in the coordinates of `transform`."""

    transform: InputTransform
    expression: Sum

    def build_formula(self, variables: Sequence[str]) -> Expression:
        """Return the expression in the original coordinates, named by `variables`."""
        return self.transform.build_formula(self.expression, variables)

    def evaluate_points(self, x: Array) -> Array:
        """Return the value at each row of `x` in the original coordinates, or NaN if undefined."""
        columns = {f"x{axis}": column for axis, column in enumerate(x.T)}
        with np.errstate(all="ignore"):
            return np.asarray(self.build_formula(list(columns))(columns) + np.zeros(len(x)))


def _choose_decimal_scale(magnitudes: Any) -> Any:
    """Return 1 for moderate `magnitudes`, or else a power of ten, which keeps constants round."""
    exponents = np.round(np.log10(np.where(magnitudes > 0, magnitudes, 1)))
    return 10.0 ** np.where(np.abs(exponents) > 3, exponents, 0)

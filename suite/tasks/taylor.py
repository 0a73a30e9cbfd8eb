"""Taylor expansions of a formula about the center of its training region."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations_with_replacement
from math import comb, factorial, prod
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.errors import SpecError
from ...core.expressions.builders import (
    build_monomial,
    build_scaled_variable,
    build_weighted_sum,
    choose_scale,
)
from ...core.expressions.expression import Expression
from ...core.expressions.operations import OPERATIONS
from .python_target import PythonTarget
from .regions import Region
from .sampling import sample_scoring_points
from .targets import FormulaTarget

MAX_TERMS = 100


@dataclass(frozen=True)
class TaylorExpansion:
    """A truncated Taylor series: a polynomial in `(x - center) / scales`."""

    center: Array
    scales: Array
    terms: dict[tuple[int, ...], float]  # exponents -> coefficient

    def __call__(self, x: Array) -> Array:
        offsets = (x - self.center) / self.scales
        return sum(
            (value * np.prod(offsets**powers, axis=1) for powers, value in self.terms.items()),
            start=np.zeros(len(x)),
        )

    def truncate_to_degree(self, degree: int) -> TaylorExpansion:
        """Return the expansion without the terms whose total degree exceeds `degree`."""
        terms = {powers: value for powers, value in self.terms.items() if sum(powers) <= degree}
        return replace(self, terms=terms)

    def build_formula(self, variables: Sequence[str]) -> Expression:
        """Return the polynomial as an expression in `variables`."""
        offsets = list(map(build_scaled_variable, variables, self.center, self.scales, strict=True))
        return build_weighted_sum(
            self.terms.values(), [build_monomial(powers, offsets) for powers in self.terms]
        )


def check_expandable(target: FormulaTarget | PythonTarget, train: Region, degree: int) -> None:
    """Raise `SpecError` unless `target` has a supported Taylor expansion of `degree`."""
    if not isinstance(target, FormulaTarget) or target.outputs != ("",) or any(target.log_mask):
        raise SpecError("needs one formula as the target, and no `log`")
    for step in target.formulas[0].steps:
        if isinstance(step, str) and not OPERATIONS[step].mpmath_name:
            raise SpecError(f"cannot expand a formula that uses {step}")
    if (term_count := comb(degree + len(train.variables), degree)) > MAX_TERMS:
        raise SpecError(f"degree {degree} has {term_count:,} terms; the limit is {MAX_TERMS}")
    compute_taylor_expansion(target, train, degree)


@lru_cache  # task validation and the reference rows need the same expansion
def compute_taylor_expansion(target: FormulaTarget, train: Region, degree: int) -> TaylorExpansion:
    """Expand `target` about the center of `train`. Raise `SpecError` if it is not smooth there."""
    import mpmath  # its finite differences carry enough digits to be exact in float64

    # Operations that mpmath lacks, or for which it returns a complex value.
    overrides = {
        "square": lambda z: z * z,
        "reciprocal": lambda z: 1 / z,
        "exp2": lambda z: 2**z,
        "log2": lambda z: mpmath.log(z, 2),
        "cbrt": lambda z: mpmath.sign(z) * mpmath.cbrt(abs(z)),
    }

    def get_operation(name: str) -> Any:
        return overrides.get(name) or getattr(mpmath, str(OPERATIONS[name].mpmath_name))

    input_count = len(train.variables)
    center = (train.low + train.high) / 2
    scales = np.array([choose_scale(half_width) for half_width in train.high - center])

    def evaluate_target(*offsets: Any) -> Any:
        point = {
            name: mpmath.fadd(origin, mpmath.fmul(scale, offset))
            for name, origin, scale, offset in zip(
                target.variables, center.tolist(), scales.tolist(), offsets, strict=True
            )
        }
        return target.formulas[0].evaluate_steps(point, get_operation)

    max_offsets = (train.high - center) / scales
    magnitude = np.abs(target(sample_scoring_points([train], 64, np.random.default_rng(0)))).max()
    terms = {}
    for total_degree in range(degree + 1):
        for factors in combinations_with_replacement(range(input_count), total_degree):
            powers = tuple(factors.count(axis) for axis in range(input_count))
            try:
                # At a kink or a cusp, the estimate depends on the direction and the step size.
                central, forward = (
                    float(mpmath.diff(evaluate_target, [0] * input_count, powers, **options))
                    / prod(map(factorial, powers))
                    for options in ({"addprec": 50}, {"addprec": 70, "direction": 1})
                )
            except ArithmeticError, TypeError, ValueError:  # a pole, or a complex value
                central = forward = np.nan
            if abs(central - forward) <= 1e-9 * abs(central) < np.inf:
                terms[powers] = central
            elif (abs(central) + abs(forward)) * np.prod(max_offsets**powers) <= 1e-20 * magnitude:
                terms[powers] = 0.0  # both estimates are only finite-difference error
            else:
                raise SpecError("the target has no Taylor series at the centre of train")
    return TaylorExpansion(center, scales, terms)

"""Builders of the sums, products and powers in a fitted model's formula."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce

from .expression import Expression, PostfixStep

ONE = Expression.from_value(1)


def build_weighted_sum(
    coefficients: Iterable[float], terms: Iterable[Expression | str]
) -> Expression:
    """Return the linear combination of `terms`: [2, -1] and ["x", ONE] give `2*x - 1`."""
    steps: list[PostfixStep] = []
    for coefficient, term in zip(coefficients, terms, strict=True):
        if coefficient:
            factor = Expression.from_value(abs(coefficient) if steps else coefficient)
            summand = factor if term == ONE else Expression.from_operation("Mult", factor, term)
            operator = "Sub" if coefficient < 0 else "Add"
            steps += [*summand.steps, operator] if steps else summand.steps
    return Expression(tuple(steps) or (0.0,))


def build_product(factors: Iterable[Expression]) -> Expression:
    """Return the product of `factors`, omitting factors of 1."""
    return reduce(
        partial(Expression.from_operation, "Mult"),
        [factor for factor in factors if factor != ONE] or [ONE],
    )


def build_monomial(powers: Iterable[float], variables: Sequence[Expression]) -> Expression:
    """Return the product of `variables`, each raised to its entry in `powers`."""
    return build_product(
        variable if power == 1 else Expression.from_operation("Pow", variable, power)
        for variable, power in zip(variables, powers, strict=True)
        if power
    )


def build_scaled_variable(variable: str, center: float, scale: float = 1) -> Expression:
    """Return `(variable - center) / scale`, omitting a `center` of 0 and a `scale` of 1."""
    centered = Expression.from_value(variable)
    if center:
        centered = Expression.from_operation("Sub" if center > 0 else "Add", centered, abs(center))
    return centered if scale == 1 else Expression.from_operation("Div", centered, scale)


def choose_scale(width: float) -> float:
    """Return 1, or `width` to one significant digit if high powers of it could overflow."""
    return 1.0 if 1e-9 < width < 1e9 else float(f"{width:.0e}")

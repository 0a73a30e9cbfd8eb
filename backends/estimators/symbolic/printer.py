"""Conversion of an expression tree to a formula in conventional mathematical form."""

from collections.abc import Sequence
from math import pi

from ....core.expressions.builders import build_product
from ....core.expressions.expression import Expression
from .expression_tree import Factor, Sum, Term

_apply_operation = Expression.from_operation


def format_formula(expression: Sum, variables: Sequence[Expression]) -> Expression:
    """Return `expression` as a formula, with one of `variables` for each input."""
    if not expression:
        return Expression.from_value(0)
    # Highest powers come first, unless the sum would then start with a minus sign.
    terms = sorted(
        expression,
        key=lambda term: (term.is_constant, -sum(term.powers), [-power for power in term.powers]),
    )
    first_index = next((index for index, term in enumerate(terms) if term.coefficient > 0), 0)
    _, formula = _format_term(terms.pop(first_index), variables, keep_sign=True)
    for term in terms:
        coefficient, magnitude = _format_term(term, variables)
        formula = _apply_operation("Sub" if coefficient < 0 else "Add", formula, magnitude)
    return formula


def _format_term(
    term: Term, variables: Sequence[Expression], keep_sign: bool = False
) -> tuple[float, Expression]:
    """Return the signed coefficient of `term`, and its formula, unsigned unless `keep_sign`."""
    term = _distribute_negative_sign(term)
    coefficient, factors = term.coefficient, list(zip(variables, term.powers, strict=True))
    for factor in term.factors:
        sign, base = _format_factor_base(factor, variables)
        coefficient *= sign**factor.power if sign < 0 else 1
        factors.append((base, factor.power))
    numerator = [_format_power(base, power) for base, power in factors if power > 0]
    denominator = [_format_power(base, -power) for base, power in factors if power < 0]
    scalar = coefficient if keep_sign else abs(coefficient)
    if term.is_fixed and abs(scalar / pi) < 1000 and (8 * (scalar / pi)).is_integer():
        scalar, numerator = scalar / pi, [Expression.from_value(pi), *numerator]
    if scalar == -1 and numerator:
        scalar, numerator = 1, [_apply_operation("USub", numerator[0]), *numerator[1:]]
    product = build_product([Expression.from_value(scalar), *numerator])
    return (
        coefficient,
        _apply_operation("Div", product, build_product(denominator)) if denominator else product,
    )


def _distribute_negative_sign(term: Term) -> Term:
    """Rewrite `-c * (a - b)` as `c * (b - a)`."""
    for index, (function, argument, power) in enumerate(term.factors):
        is_difference = not function and any(addend.coefficient < 0 for addend in argument)
        if term.coefficient < 0 and power % 2 == 1 and is_difference:
            negated = Factor("", tuple(addend.multiply_by(-1) for addend in argument), power)
            return term.multiply_by(-1)._replace(
                factors=(*term.factors[:index], negated, *term.factors[index + 1 :])
            )
    return term


def _format_factor_base(factor: Factor, variables: Sequence[Expression]) -> tuple[int, Expression]:
    """Return a sign, and `factor` without its power. A sine's phase is reduced to [-pi/2, pi/2]."""
    function, argument, power = factor
    sign = 1
    if function == "sin" and power.is_integer():
        constants = [term for term in argument if term.is_constant]
        phase = sum(term.coefficient for term in constants)
        argument = tuple(term for term in argument if not term.is_constant)
        if argument and argument[0].coefficient < 0:
            argument, phase, sign = tuple(term.multiply_by(-1) for term in argument), -phase, -1
        quarter_turns = round(phase / (pi / 2))
        if abs(phase - quarter_turns * pi / 2) > 1e-14 * max(abs(phase), 1):
            quarter_turns = 2 * round(phase / pi)
            is_fixed = all(term.is_fixed for term in constants)
            argument += (
                Term(phase - quarter_turns * pi / 2, (0.0,) * len(variables), (), is_fixed),
            )
        function = "cos" if quarter_turns % 2 else "sin"
        sign *= -1 if quarter_turns % 4 > 1 else 1
    formula = format_formula(argument, variables)
    return sign, _apply_operation(function, formula) if function else formula


def _format_power(base: Expression, power: float) -> Expression:
    if power == 0.5:
        return _apply_operation("sqrt", base)
    return base if power == 1 else _apply_operation("Pow", base, power)

"""Algebraic simplification to a canonical form without redundant parameters."""

from collections.abc import Hashable, Sequence
from math import exp

import numpy as np

from .expression_tree import Factor, Sum, Term, compute_complexity_penalty, is_simple_exponent


def simplify_expression(expression: Sum, positive_mask: Sequence[bool]) -> Sum:
    """Return an equivalent expression with like terms combined and redundant constants absorbed.

    `positive_mask` marks the nonnegative inputs, which can be factored out of a fractional power.
    """
    like_terms: dict[Hashable, Term] = {}
    for original in expression:
        term = original._replace(factors=())
        for factor in original.factors if original.coefficient else ():
            argument = simplify_expression(factor.argument, positive_mask)
            term = _merge_factor(term, factor._replace(argument=argument), positive_mask)
        addends = [term]
        if [(f.function, f.power) for f in term.factors] == [("", 1)] and not any(term.powers):
            addends = [addend.multiply_by(term.coefficient) for addend in term.factors[0].argument]
        for addend in addends:
            key = addend.powers, addend.factors
            previous = like_terms.get(key)
            like_terms[key] = (
                Term(addend.coefficient + previous.coefficient, *key) if previous else addend
            )
    return tuple(term for term in like_terms.values() if term.coefficient)


def expand_products(expression: Sum) -> Sum:
    """Distribute each top-level term over its first sum of power 1, so that terms can cancel."""
    terms: list[Term] = []
    for term in expression:
        if sum_factor := next((f for f in term.factors if not f.function and f.power == 1), None):
            cofactor = term._replace(factors=tuple(f for f in term.factors if f is not sum_factor))
            terms += [
                cofactor.multiply_by(addend.coefficient, addend.powers, *addend.factors)
                for addend in sum_factor.argument
            ]
        else:
            terms.append(term)
    return tuple(term._replace(is_fixed=False) for term in terms)


def _merge_factor(term: Term, factor: Factor, positive_mask: Sequence[bool]) -> Term:
    """Return `term` times `factor`, simplified. The factor's argument is already simplified."""
    function, argument, power = factor
    if not power:
        return term
    if function == "exp":
        return _merge_exponential(
            term, tuple(addend.multiply_by(power) for addend in argument), positive_mask
        )
    if not argument:
        return term.multiply_by(1 if function == "cosh" else 0)
    if function and not (function == "abs" and power % 2 == 0):  # abs(z)**2 is z**2
        return _merge_function(term, factor)
    if len(argument) > 1:
        return _merge_sum_power(term, argument, power, positive_mask)
    return _merge_term_power(term, argument[0], power, positive_mask)


def _merge_exponential(term: Term, exponent: Sum, positive_mask: Sequence[bool]) -> Term:
    """Return `term * exp(exponent)` with one exponential, and its constant in the coefficient."""
    existing = [addend for f in term.factors if f.function == "exp" for addend in f.argument]
    exponent = simplify_expression((*existing, *exponent), positive_mask)
    term = term._replace(factors=tuple(f for f in term.factors if f.function != "exp"))
    if offset := sum(t.coefficient for t in exponent if t.is_constant and abs(t.coefficient) < 50):
        term = term.multiply_by(exp(offset))
        exponent = tuple(addend for addend in exponent if not addend.is_constant)
    return term.multiply_by(1, None, Factor("exp", exponent)) if exponent else term


def _merge_function(term: Term, factor: Factor) -> Term:
    """Return `term` times `factor`, folding constants and combining powers of equal bases."""
    function, (first, *others), power = factor
    if first.is_constant and not others:
        return term.multiply_by(float(getattr(np, function)(first.coefficient) ** power))
    if function == "log" and not (others or first.factors) and first.coefficient > 0:
        degree = abs(next(filter(None, first.powers)))  # log(x**2) is 2*log(x)
        root_powers = tuple(exponent / degree for exponent in first.powers)
        if degree != 1 and all(map(is_simple_exponent, root_powers)):
            root = Term(_compute_power_or_inf(first.coefficient, 1 / degree), root_powers)
            return term.multiply_by(
                _compute_power_or_inf(degree, power), None, Factor("log", (root,), power)
            )
    same_base = [other for other in term.factors if other[:2] == factor[:2]]
    term = term._replace(factors=tuple(other for other in term.factors if other not in same_base))
    power += sum(other.power for other in same_base)
    return term.multiply_by(1, None, factor._replace(power=power)) if power else term


def _merge_term_power(term: Term, base: Term, power: float, positive_mask: Sequence[bool]) -> Term:
    """Return `term * base**power`, distributing the power where that loses no sign."""
    is_positive = _is_positive(base.powers, positive_mask)
    is_square = base.coefficient > 0 and not (base.factors or any(p % 2 for p in base.powers))
    if power == 0.5 and is_square and not is_positive:
        root = Term(1.0, tuple(p / 2 for p in base.powers), is_fixed=True)
        return term.multiply_by(base.coefficient**0.5, None, Factor("abs", (root,)))
    # A single factor with an odd power must be positive wherever the fractional power is defined.
    parities = [factor.power % 2 for factor in base.factors if factor.function != "exp"]
    is_positive &= base.coefficient > 0 and parities in ([], [1])
    if not (power.is_integer() or is_positive):
        extracted = [p * mask for p, mask in zip(base.powers, positive_mask, strict=True)]
        remainder = Factor("", (base.multiply_by(1, [-p for p in extracted]),), power)
        return term.multiply_by(1, [p * power for p in extracted], remainder)
    term = term.multiply_by(
        _compute_power_or_inf(base.coefficient, power), [p * power for p in base.powers]
    )
    for factor in base.factors:
        term = _merge_factor(term, factor._replace(power=factor.power * power), positive_mask)
    return term


def _merge_sum_power(term: Term, base: Sum, power: float, positive_mask: Sequence[bool]) -> Term:
    """Return `term * base**power`, with the leading coefficient of `base` normalized to 1 or -1.

    The monomial that gives the most readable result is factored out of `base`.
    """
    divisors = [(0.0,) * len(term.powers)]
    if all(p.is_integer() for addend in base for p in addend.powers):
        divisors += [
            tuple(map(min, *(addend.powers for addend in base), strict=True)),
            *(addend.powers for addend in base),
        ]
    divisors = [d for d in divisors if power.is_integer() or _is_positive(d, positive_mask)]
    options = []
    for divisor in dict.fromkeys(divisors):
        # The constant comes last in a square, as in (x - 3)**2, and otherwise first, as in 1 + 3*x.
        first, *others = sorted(
            (addend.multiply_by(1, [-p for p in divisor]) for addend in base),
            key=lambda addend: (addend.is_constant == (power == 2), not addend.is_fixed),
        )
        scale = first.coefficient if power.is_integer() else abs(first.coefficient)
        normalized = (
            Term(first.coefficient / scale, first.powers, first.factors, is_fixed=True),
            *(addend.multiply_by(1 / scale) for addend in others),
        )
        options.append(
            term.multiply_by(
                _compute_power_or_inf(scale, power),
                [p * power for p in divisor],
                Factor("", normalized, power),
            )
        )
    return min(options, key=_compute_readability_penalty) if len(options) > 1 else options[0]


def _compute_readability_penalty(term: Term) -> float:
    """Return a penalty that prefers s/(s + 0.8) to 1/(1 + 0.8/s), but allows 1 - v/c."""
    addends = term.factors[-1].argument
    has_scaled_fraction = any(min(addend.powers) < 0 for addend in addends) and any(
        abs(addend.coefficient) != 1 for addend in addends
    )
    return compute_complexity_penalty((term,), 6) + (9 if has_scaled_fraction else 0)


def _is_positive(powers: Sequence[float], positive_mask: Sequence[bool]) -> bool:
    return all(mask for power, mask in zip(powers, positive_mask, strict=True) if power)


def _compute_power_or_inf(base: float, power: float) -> float:
    try:
        return float(base**power)
    except ArithmeticError:
        return float("inf")

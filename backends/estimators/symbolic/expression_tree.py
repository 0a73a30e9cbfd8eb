"""The tree representation of an expression, and its complexity penalty.

An expression is a sum of terms. A term is a coefficient, times powers of the inputs, times factors.
A factor is a power of a function of another sum.

Penalties are in the information criterion's unit: -2 times the log of the prior odds. Throughout,
`parameter_penalty` is the penalty of one fitted parameter.
"""

from collections.abc import Iterator
from math import copysign, log
from typing import Any, NamedTuple


class Factor(NamedTuple):
    """`function(argument) ** power`."""

    function: str  # "" for the identity
    argument: Sum
    power: float = 1.0


class Term(NamedTuple):
    """`coefficient`, times each input to its entry in `powers`, times `factors`."""

    coefficient: float
    powers: tuple[float, ...]
    factors: tuple[Factor, ...] = ()
    is_fixed: bool = False  # whether the coefficient is excluded from fitting

    @property
    def is_constant(self) -> bool:
        return not (self.factors or any(self.powers))

    def multiply_by(self, scalar: float = 1.0, powers: Any = None, *factors: Factor) -> Term:
        """Return this term times `scalar`, the monomial with exponents `powers`, and `factors`."""
        return Term(
            self.coefficient * scalar,
            self.powers
            if powers is None
            else tuple(a + float(b) for a, b in zip(self.powers, powers, strict=True)),
            (*self.factors, *factors),
            is_fixed=self.is_fixed and abs(scalar) == 1,
        )


Sum = tuple[Term, ...]
NodePath = tuple[int, ...]  # alternating term and factor indices, from the root to a sum

_FUNCTION_PENALTIES = {
    "": 2,
    "exp": 4,
    "sin": 4,
    "log": 5,
    "abs": 5,
    "tanh": 8,
    "cosh": 8,
    "arcsin": 9,
}
_TERM_PENALTY, _FIXED_COEFFICIENT_PENALTY = 2, 2


def is_simple_exponent(power: float) -> bool:
    """Return whether `power` is a multiple of 1/2 or 1/3. Such exponents are fixed, not fitted."""
    return (2 * power).is_integer() or (3 * power).is_integer()


def compute_power_penalty(power: float, parameter_penalty: float) -> float:
    """Return the penalty of the exponent `power`, which is 0 for an exponent of 1."""
    if not is_simple_exponent(power):
        return parameter_penalty + 3
    return min(abs(abs(power) - 1), 4) + (power < 0) / 2 + 3 * (not power.is_integer())


def compute_input_penalty(power: float, input_count: int, parameter_penalty: float) -> float:
    """Return the penalty of choosing one of `input_count` inputs and raising it to `power`."""
    return (
        1 + 1.5 * log(input_count) + compute_power_penalty(power, parameter_penalty)
        if power
        else 0.0
    )


def compute_factor_penalty(factor: Factor, parameter_penalty: float) -> float:
    """Return the penalty of `factor`, including its argument."""
    return (
        _FUNCTION_PENALTIES[factor.function]
        + compute_power_penalty(factor.power, parameter_penalty)
        + compute_complexity_penalty(factor.argument, parameter_penalty)
    )


def compute_complexity_penalty(expression: Sum, parameter_penalty: float) -> float:
    """Return the penalty of `expression`, which approximates its description length."""
    return sum(
        _TERM_PENALTY
        + (
            _FIXED_COEFFICIENT_PENALTY * (abs(term.coefficient) != 1)
            if term.is_fixed
            else parameter_penalty
        )
        + sum(
            compute_input_penalty(power, len(term.powers), parameter_penalty)
            for power in term.powers
            if power
        )
        + sum(compute_factor_penalty(factor, parameter_penalty) for factor in term.factors)
        for term in expression
    )


def walk_terms(expression: Sum) -> Iterator[Term]:
    """Yield every term of `expression`, including nested ones, in preorder."""
    for term in expression:
        yield term
        for factor in term.factors:
            yield from walk_terms(factor.argument)


def count_free_parameters(expression: Sum) -> int:
    """Return the number of fitted coefficients and exponents."""
    return sum(
        (not term.is_fixed)
        + sum(
            not is_simple_exponent(power)
            for power in (*term.powers, *(factor.power for factor in term.factors))
        )
        for term in walk_terms(expression)
    )


def count_free_exponents(expression: Sum) -> int:
    """Return the number of fitted exponents."""
    return count_free_parameters(expression) - sum(
        not term.is_fixed for term in walk_terms(expression)
    )


def count_axis_parameters(expression: Sum, axis: int) -> int:
    """Return the degrees of freedom of `expression` as a function of input `axis` alone."""
    distinct_terms = {
        (term.powers[axis], tuple(f for f in term.factors if _has_input(f.argument, axis)))
        for term in expression
    }
    return sum(
        1
        + sum(not is_simple_exponent(p) for p in (power, *(f.power for f in factors)))
        + sum(count_axis_parameters(f.argument, axis) - (not f.function) for f in factors)
        for power, factors in distinct_terms
    )


def _has_input(expression: Sum, axis: int) -> bool:
    return any(term.powers[axis] for term in walk_terms(expression))


def compute_structure_key(expression: Sum) -> tuple[Any, ...]:
    """Return a key that is equal for expressions that differ only in their fitted parameters."""

    def mask_power(power: float) -> float:
        return power if is_simple_exponent(power) else 0.1

    def compute_term_key(term: Term) -> tuple[Any, ...]:
        factor_keys = [
            (factor.function, mask_power(factor.power), compute_structure_key(factor.argument))
            for factor in term.factors
        ]
        return tuple(map(mask_power, term.powers)), tuple(sorted(factor_keys))

    return tuple(sorted(map(compute_term_key, expression)))


def replace_subexpression(expression: Sum, path: NodePath, replacement: Sum) -> Sum:
    """Return `expression` with `replacement` in place of the sum at `path`."""
    if not path:
        return replacement
    i, j = path[:2]
    factors = list(expression[i].factors)
    factors[j] = factors[j]._replace(
        argument=replace_subexpression(factors[j].argument, path[2:], replacement)
    )
    return (*expression[:i], expression[i]._replace(factors=tuple(factors)), *expression[i + 1 :])


def round_exponents(expression: Sum) -> Sum:
    """Round every exponent to an integer if it is near one, and otherwise to a half-integer."""

    def round_power(power: float) -> float:
        return float(round(power)) if abs(power - round(power)) < 0.35 else round(2 * power) / 2

    def round_factor(factor: Factor) -> Factor:
        power = round_power(factor.power) or copysign(0.5, factor.power)
        return Factor(factor.function, round_exponents(factor.argument), power)

    return tuple(
        Term(
            term.coefficient,
            tuple(map(round_power, term.powers)),
            tuple(map(round_factor, term.factors)),
            term.is_fixed,
        )
        for term in expression
    )

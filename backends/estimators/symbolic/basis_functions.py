"""The basis functions of expressions. The constants here are only initial values for fitting."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ....core.arrays import Array
from .expression_tree import Factor, Term


class BasisFamily(NamedTuple):
    """One function, whose argument is a constant times a monomial."""

    name: str
    function: Callable[[Array], Array]
    build_factor: Callable[[Term], Factor]  # takes the argument
    scale_grid: tuple[float, float, int]  # minimum, maximum and count of argument magnitudes
    penalty: float = 10
    signs: tuple[int, ...] = (1,)
    argument_count: int = 250  # how many of the simplest monomials the initial scan tries
    has_pole: bool = False  # at -1, so the argument is scaled by its maximum instead of its mean


def _make_constant_term(value: float, template: Term) -> Term:
    return Term(value, (0.0,) * len(template.powers), is_fixed=True)


def _make_factor_builder(function: str, phase: float = 0.0) -> Callable[[Term], Factor]:
    return lambda z: Factor(function, (z, _make_constant_term(phase, z)))


def _build_one_plus_factor(z: Term, power: float = 1.0) -> Factor:
    return Factor("", (_make_constant_term(1.0, z), z), power)


def _build_one_minus_exp_factor(z: Term) -> Factor:
    return _build_one_plus_factor(
        _make_constant_term(-1.0, z).multiply_by(1, None, Factor("exp", (z,)))
    )


_BINOMIAL_FAMILY = BasisFamily("binomial", lambda z: 1 + z, _build_one_plus_factor, (0.15, 6, 4), 4)
_FRACTION_FAMILY = BasisFamily(
    "+fraction",
    lambda z: 1 / (1 + z),
    lambda z: _build_one_plus_factor(z, -1.0),
    (0.15, 6, 4),
    penalty=8,
    argument_count=60,
)

MULTIPLICATIVE_FAMILIES = (
    _BINOMIAL_FAMILY,
    _BINOMIAL_FAMILY._replace(name="pole", scale_grid=(0.4, 1.6, 4), signs=(-1,), has_pole=True),
    BasisFamily("exp", np.exp, _make_factor_builder("exp"), (1, 1, 1), penalty=4),
    BasisFamily("expm1", np.expm1, _build_one_minus_exp_factor, (0.2, 2.5, 2)),
    BasisFamily("saturation", np.expm1, _build_one_minus_exp_factor, (0.5, 2.5, 2), signs=(-1,)),
    BasisFamily("tanh", np.tanh, _make_factor_builder("tanh"), (0.7, 2, 2)),
    BasisFamily("cosh", np.cosh, _make_factor_builder("cosh"), (1, 1, 1)),
    BasisFamily(
        "log",
        lambda z: np.log(np.abs(z)),
        _make_factor_builder("log"),
        (0.3, 30, 5),
        argument_count=60,
    ),
    BasisFamily("sin", np.sin, _make_factor_builder("sin"), (0.6, 7, 16), argument_count=30),
    BasisFamily(
        "cos", np.cos, _make_factor_builder("sin", np.pi / 2), (0.6, 7, 16), argument_count=30
    ),
)
ADDITIVE_FAMILIES = (
    _FRACTION_FAMILY,
    _FRACTION_FAMILY._replace(name="+pole", scale_grid=(0.4, 1.6, 4), signs=(-1,), has_pole=True),
    BasisFamily(
        "+exp", np.exp, _make_factor_builder("exp"), (0.4, 25, 5), 8, (1, -1), argument_count=20
    ),
)


def iter_localized_functions(
    x: Array, variable: Term, use_fine_grid: bool
) -> Iterator[tuple[str, Array, Factor]]:
    """Yield the name, values and factor of peaks and steps, on a grid of centers and widths.

    `x` has the values of the one input that `variable` stands for.
    """
    span = np.ptp(x)
    zero_powers = (0.0,) * len(variable.powers)
    centers = np.linspace(x.min(), x.max(), 16 if use_fine_grid else 5)
    centers[[0, -1]] += -span / 15, span / 15
    for center in centers.tolist():
        offset = variable._replace(is_fixed=True), Term(-center, zero_powers)
        square = Factor("", offset, 2.0)
        yield "parabola", (x - center) ** 2, square
        yield "abs", np.abs(x - center), Factor("abs", offset)
        for width in (span * np.geomspace(0.03, 0.4, 5 if use_fine_grid else 2)).tolist():
            z = (x - center) / width
            z_squared = Term(width**-2, zero_powers, (square,))
            yield "gaussian", np.exp(-z * z), Factor("exp", (z_squared.multiply_by(-1),))
            yield "lorentzian", 1 / (1 + z * z), _build_one_plus_factor(z_squared, -1.0)
            for sign in (1, -1):
                exponent = (
                    variable.multiply_by(sign / width),
                    Term(-sign * center / width, zero_powers),
                )
                exp_z = Term(1.0, zero_powers, (Factor("exp", exponent),))
                yield "logistic", 1 / (1 + np.exp(sign * z)), _build_one_plus_factor(exp_z, -1.0)
                yield "1-exp", 1 - np.exp(sign * z), _build_one_plus_factor(exp_z.multiply_by(-1))

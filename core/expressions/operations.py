"""The functions and constants that a formula can use."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Operation:
    """A function or operator: its NumPy implementation and its number of operands."""

    function: Callable[..., Any]
    arity: int = 1
    mpmath_name: str | None = None  # None unless it has a Taylor series


def _wrap_scipy_special(name: str) -> Callable[[Any], Any]:
    # SciPy is slow to import, and most formulas do not need it.
    return lambda x: getattr(import_module("scipy.special"), name)(x)


def _wrap_predicate(predicate: Callable[..., Any]) -> Callable[..., Any]:
    """Make `predicate` return floats, since NumPy's booleans cannot be summed or negated."""
    return lambda *operands: np.asarray(predicate(*operands), dtype=np.float64)


CONSTANTS = {"pi": np.pi, "e": np.e, "euler_gamma": np.euler_gamma}

_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_SMOOTH_UNARY = (
    *_TRIGONOMETRIC, "exp", "exp2", "expm1", "sqrt", "cbrt", "square", "reciprocal",
    "log", "log2", "log10", "log1p",
)  # fmt: skip
_NONSMOOTH_UNARY = ("abs", "absolute", "fabs", "sign", "floor", "ceil", "trunc", "rint", "round")
_NONSMOOTH_BINARY = ("minimum", "maximum", "mod", "fmod", "heaviside", "copysign", "logaddexp")

FUNCTIONS: dict[str, Operation] = {
    **{name: Operation(getattr(np, name), 1, name) for name in _SMOOTH_UNARY},
    **{
        prefix + name: Operation(getattr(np, f"arc{name}"), 1, f"a{name}")
        for name in _TRIGONOMETRIC
        for prefix in ("arc", "a")
    },
    **{name: Operation(getattr(np, name)) for name in _NONSMOOTH_UNARY},
    **{name: Operation(getattr(np, name), 2) for name in _NONSMOOTH_BINARY},
    **{
        name: Operation(_wrap_scipy_special(name), 1, name)
        for name in ("erf", "erfc", "gamma", "digamma")
    },
    "gammaln": Operation(_wrap_scipy_special("gammaln"), 1, "loggamma"),
    "j0": Operation(_wrap_scipy_special("j0"), 1, "j0"),
    "j1": Operation(_wrap_scipy_special("j1"), 1, "j1"),
    "ln": Operation(np.log, 1, "log"),
    "sinc": Operation(np.sinc, 1, "sincpi"),
    "deg2rad": Operation(np.deg2rad, 1, "radians"),
    "rad2deg": Operation(np.rad2deg, 1, "degrees"),
    "sigmoid": Operation(lambda x: 1 / (1 + np.exp(-x)), 1, "sigmoid"),
    "relu": Operation(lambda x: np.maximum(x, 0)),
    "power": Operation(np.power, 2, "power"),
    "pow": Operation(np.power, 2, "power"),
    "hypot": Operation(np.hypot, 2, "hypot"),
    "arctan2": Operation(np.arctan2, 2, "atan2"),
    "atan2": Operation(np.arctan2, 2, "atan2"),
    "min": Operation(np.minimum, 2),
    "max": Operation(np.maximum, 2),
    "clip": Operation(np.clip, 3),
    "where": Operation(np.where, 3),
}

# Keyed by the operator's class name in the `ast` module.
OPERATORS: dict[str, Operation] = {
    "Add": Operation(np.add, 2, "fadd"),
    "Sub": Operation(np.subtract, 2, "fsub"),
    "Mult": Operation(np.multiply, 2, "fmul"),
    "Div": Operation(np.divide, 2, "fdiv"),
    "Pow": Operation(np.power, 2, "power"),
    "Mod": Operation(np.mod, 2),
    "FloorDiv": Operation(np.floor_divide, 2),
    "USub": Operation(np.negative, 1, "fneg"),
    "UAdd": Operation(np.positive, 1, "mpmathify"),
    "Lt": Operation(_wrap_predicate(np.less), 2),
    "LtE": Operation(_wrap_predicate(np.less_equal), 2),
    "Gt": Operation(_wrap_predicate(np.greater), 2),
    "GtE": Operation(_wrap_predicate(np.greater_equal), 2),
    "Eq": Operation(_wrap_predicate(np.equal), 2),
    "NotEq": Operation(_wrap_predicate(np.not_equal), 2),
    **dict.fromkeys(("And", "BitAnd"), Operation(_wrap_predicate(np.logical_and), 2)),
    **dict.fromkeys(("Or", "BitOr"), Operation(_wrap_predicate(np.logical_or), 2)),
    **dict.fromkeys(("Not", "Invert"), Operation(_wrap_predicate(np.logical_not))),
}

OPERATIONS = FUNCTIONS | OPERATORS

"""`Expression`: a formula that is evaluated and printed without `eval`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .operations import OPERATIONS

MAX_FORMULA_LENGTH = 20_000  # characters, for both parsing and printing

_COMPARISON_PRECEDENCE, _UNARY_PRECEDENCE, _POWER_PRECEDENCE, _ATOM_PRECEDENCE = 4, 7, 8, 9
# The symbol and the precedence of each operator.
_OPERATOR_SYNTAX = {
    "Or": (" or ", 1), "BitOr": (" or ", 1), "And": (" and ", 2), "BitAnd": (" and ", 2),
    "Not": ("not ", 3), "Invert": ("not ", 3), "Lt": (" < ", 4), "LtE": (" <= ", 4),
    "Gt": (" > ", 4), "GtE": (" >= ", 4), "Eq": (" == ", 4), "NotEq": (" != ", 4),
    "Add": (" + ", 5), "Sub": (" - ", 5), "Mult": ("*", 6), "Div": ("/", 6), "Mod": ("%", 6),
    "FloorDiv": ("//", 6), "USub": ("-", 7), "UAdd": ("+", 7), "Pow": ("**", 8),
}  # fmt: skip


@dataclass(frozen=True)
class Variable:
    """A reference to an input by name."""

    name: str


PostfixStep = float | Variable | str  # push a number, push a variable, or apply an operation


@dataclass(frozen=True)
class Expression:
    """A formula in postfix notation. A network's syntax tree would exceed the recursion limit."""

    steps: tuple[PostfixStep, ...]
    source_text: str | None = None  # the text that it was parsed from, if any

    @classmethod
    def from_value(cls, value: Expression | str | float) -> Expression:
        """Return a constant for a number, a variable for a name, and an expression unchanged."""
        if isinstance(value, Expression):
            return value
        return cls((Variable(value) if isinstance(value, str) else float(value),))

    @classmethod
    def from_operation(cls, operation: str, *operands: Expression | str | float) -> Expression:
        """Return `operation`, a key of `OPERATIONS`, applied to `operands`."""
        return cls(
            (*chain.from_iterable(cls.from_value(operand).steps for operand in operands), operation)
        )

    @property
    def variables(self) -> tuple[str, ...]:
        """The variable names in natural sort order: x2 comes before x10."""
        names = {step.name for step in self.steps if isinstance(step, Variable)}
        return tuple(
            sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name))
        )

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """Evaluate the expression with NumPy, given each variable's value in `values`."""
        with np.errstate(all="ignore"):
            return self.evaluate_steps(values, lambda name: OPERATIONS[name].function)

    def substitute_variables(self, values: Mapping[str, Expression | float]) -> Expression:
        """Return the expression with every variable replaced by its entry in `values`."""
        return self.from_value(
            self.evaluate_steps(values, lambda name: partial(self.from_operation, name))
        )

    def __str__(self) -> str:
        """Return text that parses to the same function, with constants at full precision."""
        fragments = {name: _Fragment(name, _ATOM_PRECEDENCE) for name in self.variables}
        return (
            self.source_text
            or _to_fragment(
                self.evaluate_steps(fragments, lambda name: partial(_format_operation, name))
            ).text
        )

    def evaluate_steps(
        self, values: Mapping[str, Any], get_function: Callable[[str], Callable[..., Any]]
    ) -> Any:
        """Evaluate `steps` on a stack, calling `get_function(name)` to get each operation."""
        stack: list[Any] = []
        for step in self.steps:
            if isinstance(step, str):
                arity = OPERATIONS[step].arity
                stack[-arity:] = [get_function(step)(*stack[-arity:])]
            else:
                stack.append(values[step.name] if isinstance(step, Variable) else step)
        return stack[0]


class _Fragment(NamedTuple):
    """A formatted subexpression, with the precedence and name of its outermost operation."""

    text: str
    precedence: int
    operation: str = ""


def _to_fragment(value: _Fragment | float) -> _Fragment:
    if isinstance(value, _Fragment):
        return value
    if value == np.pi:
        return _Fragment("pi", _ATOM_PRECEDENCE)
    return _Fragment(
        repr(value).removesuffix(".0"),
        _UNARY_PRECEDENCE if repr(value)[0] == "-" else _ATOM_PRECEDENCE,
    )


def _format_operation(operation: str, *operands: _Fragment | float) -> _Fragment:
    parts = list(map(_to_fragment, operands))
    if operation not in _OPERATOR_SYNTAX:
        return _Fragment(f"{operation}({', '.join(part.text for part in parts)})", _ATOM_PRECEDENCE)
    symbol, precedence = _OPERATOR_SYNTAX[operation]
    left, right = parts[0], parts[-1]
    omits_parentheses = right.precedence > precedence or operation == right.operation == "Mult"
    text = symbol + (right.text if omits_parentheses else f"({right.text})")
    if len(parts) == 2:
        is_left_associative = precedence not in (_COMPARISON_PRECEDENCE, _POWER_PRECEDENCE)
        min_precedence = precedence if is_left_associative else precedence + 1
        text = (left.text if left.precedence >= min_precedence else f"({left.text})") + text
        if left.precedence == precedence and left.operation in ("Mod", "FloorDiv"):
            operation = left.operation  # `a*(b%c*d)` must keep its parentheses
    return _Fragment(text, precedence, operation)

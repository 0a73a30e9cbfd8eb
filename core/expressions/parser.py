"""Parsing formula text into an `Expression` of allowed operations."""

import ast
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ..errors import SpecError, format_suggestion
from .expression import MAX_FORMULA_LENGTH, Expression, PostfixStep, Variable
from .operations import CONSTANTS, FUNCTIONS, OPERATIONS, OPERATORS

_SYMBOL_TRANSLATIONS = str.maketrans({
    "^": "**", "\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{MULTIPLICATION SIGN}": "*",
    "\N{MIDDLE DOT}": "*", "\N{GREEK SMALL LETTER PI}": " pi ",
})  # fmt: skip
_LAMBDA_PLACEHOLDER = "__lambda__"  # `lambda` is a common variable name, but a Python keyword
_IMPLICIT_MULTIPLICATION = re.compile(
    r"(?<![\w.])([\d.]+(?![\d.]|[eE][-+]?\d)|\)|pi\b) *([^\W\d]\w*)"
)
_LOGICAL_OPERATORS = (ast.BitAnd, ast.BitOr, ast.Invert, ast.Not, ast.And, ast.Or)


def parse_formula(text: str) -> Expression:
    """Parse `text` and fold its constants. Raise `SpecError` if it is not a valid formula."""
    if len(text) > MAX_FORMULA_LENGTH:
        raise SpecError(f"has {len(text):,} characters; the limit is {MAX_FORMULA_LENGTH:,}")
    # Remove comments first: after the lines are joined, a comment would hide the rest.
    text = " ".join(re.sub("#.*", "", text).split())
    formula = Expression(tuple(_fold_constants(_iter_postfix_steps(_parse_ast(text)))), text)
    _validate_variable_names(formula.variables)
    return formula


def _parse_ast(text: str) -> ast.expr:
    source = re.sub(r"\b(np|numpy|math)\.", "", text.translate(_SYMBOL_TRANSLATIONS)).strip()
    if any(unicodedata.decomposition(character).startswith("<super>") for character in set(source)):
        raise SpecError("has a superscript; write a power with ^, as in x^2")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(re.sub(r"\blambda\b", _LAMBDA_PLACEHOLDER, source), mode="eval").body
    except RecursionError, MemoryError:
        raise SpecError("is nested too deeply") from None
    except (SyntaxError, ValueError) as error:
        if match := _IMPLICIT_MULTIPLICATION.search(source):
            hint = f"write {match[1]}*{match[2]} to multiply"
        elif re.search(r"(?<![<>=!])=(?!=)", source):
            hint = "give the right-hand side only"
        else:
            hint = str(getattr(error, "msg", error))
        raise SpecError(f"cannot read the formula {text!r:.80}: {hint}") from None
    return _restore_identifiers(tree, source)


def _restore_identifiers(tree: ast.expr, source: str) -> ast.expr:
    """Undo Python's NFKC normalization, so that a name with a micro sign still matches `train`."""
    spellings = {unicodedata.normalize("NFKC", name): name for name in re.findall(r"\w+", source)}
    replacements = {name: spelling for name, spelling in spellings.items() if not name.isascii()}
    replacements[_LAMBDA_PLACEHOLDER] = "lambda"
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = replacements.get(node.id, node.id)
    return tree


def _iter_postfix_steps(tree: ast.expr) -> Iterator[PostfixStep]:
    # Not recursive: a network's formula is a sum of hundreds of terms, each one level deeper.
    pending: list[ast.expr | PostfixStep] = [tree]
    while pending:
        if isinstance(item := pending.pop(), ast.expr):
            pending.extend(reversed(_expand_node(item)))
        else:
            yield item


def _expand_node(node: ast.expr) -> list[ast.expr | PostfixStep]:
    """Return the operands of `node`, followed by the operations to apply to them."""
    match node:
        case ast.Constant(value=int() | float() as value):
            return [float(value) if value < 10**308 else np.inf]
        case ast.Name(id=name):
            return [CONSTANTS.get(name, Variable(name))]
        case ast.UnaryOp(op=op, operand=operand):
            return _expand_operator(op, operand)
        case ast.BinOp(left=left, op=op, right=right):
            return _expand_operator(op, left, right)
        case ast.BoolOp(op=op, values=values):
            return [*_expand_operator(op, *values), *[type(op).__name__] * (len(values) - 2)]
        case ast.Compare(left=left, ops=ops, comparators=comparators) if len(ops) <= 2:
            if len(ops) == 2 and any(
                isinstance(child, ast.Compare) for child in ast.walk(comparators[0])
            ):
                raise SpecError("a chained comparison cannot have another in its middle")
            pairs = zip(ops, pairwise([left, *comparators]), strict=True)
            steps = [step for op, operands in pairs for step in _expand_operator(op, *operands)]
            return [*steps, *["And"] * (len(ops) - 1)]
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            if name not in FUNCTIONS:
                is_factor = len(name) == 1 or name in CONSTANTS
                hint = (
                    f"write {name}*(...) to multiply"
                    if is_factor
                    else format_suggestion(name, FUNCTIONS)
                )
                raise SpecError(f"unknown function {name!r}; {hint}")
            if len(arguments) != (expected := FUNCTIONS[name].arity):
                raise SpecError(f"{name} takes {expected} argument(s), not {len(arguments)}")
            return [*arguments, name]
        case ast.Call(func=ast.Constant() | ast.BinOp() | ast.Call()):
            raise SpecError(f"cannot read {ast.unparse(node)!r:.80}: write * before the bracket")
        case ast.IfExp():
            raise SpecError("write where(condition, a, b) for 'a if condition else b'")
        case ast.Tuple():
            raise SpecError("has a comma outside a function; write decimals with a point")
    raise SpecError(f"{ast.unparse(node)!r:.80} is not allowed in a formula")


def _expand_operator(op: ast.AST, *operands: ast.expr) -> list[ast.expr | PostfixStep]:
    if (name := type(op).__name__) not in OPERATORS:
        raise SpecError(f"the operator {name} is not allowed in a formula")
    # Python reads `x > 0 & x < 1` as `x > (0 & x) < 1`, which is never intended.
    if isinstance(op, _LOGICAL_OPERATORS) and not all(map(_is_condition, operands)):
        raise SpecError("&, | and ~ take comparisons in brackets, as in (x > 0) & (x < 1)")
    return [*operands, name]


def _is_condition(node: ast.expr) -> bool:
    return isinstance(node, ast.Compare) or isinstance(
        getattr(node, "op", None), _LOGICAL_OPERATORS
    )


def _fold_constants(steps: Iterator[PostfixStep]) -> list[PostfixStep]:
    """Fold constant operations in floating point, so that `9**9**9**9` overflows at once."""
    folded: list[PostfixStep] = []
    for step in steps:
        arity = OPERATIONS[step].arity if isinstance(step, str) else 0
        if isinstance(step, str) and all(isinstance(item, float) for item in folded[-arity:]):
            with np.errstate(all="ignore"):
                folded[-arity:] = [float(OPERATIONS[step].function(*folded[-arity:]))]
        else:
            folded.append(step)
        if isinstance(folded[-1], float) and not np.isfinite(folded[-1]):
            raise SpecError("has a constant that is too large or undefined, so it is not finite")
    return folded


def _validate_variable_names(variables: tuple[str, ...]) -> None:
    """Reject names that are probably mistakes, since any unknown name parses as a variable."""
    spellings = {"pi": "pi"}
    for name in variables:
        if name in FUNCTIONS and name != "gamma":
            raise SpecError(f"{name} is a function; write {name}(...)")
        if name.lower() in ("inf", "nan"):
            raise SpecError(f"{name} is not finite")
        if (first_spelling := spellings.setdefault(name.lower(), name)) != name:
            raise SpecError(
                f"{first_spelling!r} and {name!r} differ only in case; use one spelling"
            )


def evaluate_constant(value: object) -> object:
    """Return the number for constant text such as "2*pi", and any other `value` unchanged."""
    if isinstance(value, str) and not (constant := parse_formula(value)).variables:
        return float(constant({}))
    return value


def make_variable_names(columns: Sequence[str]) -> tuple[str, ...]:
    """Return a distinct, valid variable name for each column: `T (K)` becomes `T_K`."""
    names, used_names = [], set(filter(_is_variable, columns))
    for column in columns:
        name = column
        if not _is_variable(column):
            name = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", column)).strip("_")
            name = name if _is_variable(f"{name}_") else "_" + re.sub(r"[^0-9A-Za-z]", "_", name)
            while name in used_names or not _is_variable(name):
                name += "_"
        names.append(name)
        used_names.add(name)
    return tuple(names)


def _is_variable(name: str) -> bool:
    try:
        return tuple(parse_formula(name).variables) == (name,)
    except SpecError:
        return False

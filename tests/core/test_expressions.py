import numpy as np
import pytest
from hypothesis import example, given, reject, settings
from hypothesis import strategies as st

from approxbench import SpecError
from approxbench.core.expressions.expression import Expression
from approxbench.core.expressions.parser import parse_formula

X, Y = np.linspace(-2, 2, 9), np.linspace(0.5, 3, 9)

LEAVES = st.one_of(
    st.just(("x", X)),
    st.just(("y", Y)),
    st.floats(0.1, 9).map(lambda constant: (f"({constant!r} + 0*x)", constant + 0 * X)),
)
UNARY_FUNCTIONS = {"sin": np.sin, "exp": np.exp, "log": np.log, "abs": np.abs, "-": np.negative}
BINARY_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}


@np.errstate(all="ignore")
def build_unary(name, operand):
    text, values = operand
    return f"{name}({text})", UNARY_FUNCTIONS[name](values)


@np.errstate(all="ignore")
def build_binary(operator, left, right):
    return f"({left[0]}) {operator} ({right[0]})", BINARY_OPERATORS[operator](left[1], right[1])


def build_where(left, right, branch):
    return f"where(({left[0]}) < ({right[0]}), {branch[0]}, 1)", np.where(
        left[1] < right[1], branch[1], 1
    )


def build_compound_strategy(operands):
    return (
        st.builds(build_unary, st.sampled_from(list(UNARY_FUNCTIONS)), operands)
        | st.builds(build_binary, st.sampled_from(list(BINARY_OPERATORS)), operands, operands)
        | st.builds(build_where, operands, operands, operands)
    )


@given(st.recursive(LEAVES, build_compound_strategy, max_leaves=10))
def test_evaluation_matches_numpy(expression):
    text, expected = expression
    np.testing.assert_array_equal(parse_formula(text)({"x": X, "y": Y}), expected)


@given(st.text("xy12.e+-*/^()<>=&|~, _[]'ifa", max_size=14))
def test_arbitrary_text_parses_or_raises_spec_error(text):
    try:
        formula = parse_formula(text)
    except SpecError as error:
        message = str(error)
    else:
        assert np.size(formula(dict.fromkeys(formula.variables, X))) in (1, len(X))
        return
    assert message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2*x^2 + 1", 2 * X**2 + 1),
        ("-x^2", -(X**2)),
        ("sin(x)  # a wave\n + x  # a trend", np.sin(X) + X),
        ("π*x/π", X),
        ("np.sin(math.pi*x)", np.sin(np.pi * X)),
        ("3 \N{MINUS SIGN} x\n + e", 3 - X + np.e),
        ("(x > 0) + (x > 1)", (X > 0) * 1 + (X > 1)),
        ("where(-1 < x <= 1, x, 0)", np.where((X > -1) & (X <= 1), X, 0)),
        ("(x < -1) | (x > 1) & ~(x > 1.6)", (X < -1) | (X > 1) & ~(X > 1.6)),
        ("x > 0 and x < 2 and x != 1", (X > 0) & (X < 2) & (X != 1)),
    ],
)
def test_common_math_notation_is_parsed(text, expected):
    np.testing.assert_allclose(parse_formula(text)({"x": X}), expected)


@pytest.mark.parametrize("name", ["lambda", "\N{MICRO SIGN}", "\N{GREEK PHI SYMBOL}1"])
def test_variable_names_are_not_normalized(name):
    assert parse_formula(f"exp(-{name})").variables == (name,)


def test_variables_are_in_natural_sort_order():
    assert parse_formula("x10 + y + x2*pi").variables == ("x2", "x10", "y")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2x", r"write 2\*x"),
        ("2(x + 1)", r"write \* before the bracket"),
        ("sin(2*πx)", r"write pi\*x"),
        ("e\N{MODIFIER LETTER SMALL X}", "superscript"),
        ("y = x", "right-hand side only"),
        ("sine(x)", "did you mean 'sin"),
        ("x + X", "differ only in case"),
        ("sin(PI*x)", "differ only in case"),
        ("x + 9**9**9**9", "too large"),
        ("0,5*x", "decimals with a point"),
        ("x > 0 & x < 1", "in brackets"),
        ("sin(x, x)", "takes 1 argument"),
        ("__import__('os').getcwd()", "not allowed"),
        ("x.real", "not allowed"),
        ("1j*x", "not allowed"),
        ("(" * 5000 + "x" + ")" * 5000, "nested"),
        ("-" * 9000 + "x", "nested"),
        ("x" * 30_000, "the limit is 20,000"),
    ],
    ids=lambda value: value[:20],
)
def test_an_invalid_formula_raises_an_error_that_names_the_cause(text, message):
    with pytest.raises(SpecError, match=message):
        parse_formula(text)


FORMULA_TEXTS = st.recursive(
    st.sampled_from(["x", "y", "2.5", "-3", "0.5"]),
    lambda operands: (
        st.builds("({}) {} ({})".format, operands, st.sampled_from([*"+-*/^%<", "//"]), operands)
        | st.builds("{}({})".format, st.sampled_from(["-", "sin", "abs"]), operands)
    ),
    max_leaves=8,
)


@settings(max_examples=300)
@given(FORMULA_TEXTS)
@example("x * ((y % x) * x)")
@example("x * ((y // x) / y)")
def test_str_round_trips_through_the_parser(text):
    try:
        parsed = parse_formula(text)
    except SpecError:  # a constant that is not finite
        reject()
    values = {"x": np.array([0.7, -1.3]), "y": np.array([2.0, 0.25])}
    reparsed = parse_formula(str(Expression(parsed.steps)))
    np.testing.assert_allclose(reparsed(values), parsed(values), rtol=1e-12)

from itertools import product

import numpy as np
import pandas as pd
import pytest

from approxbench import Symbolic, Task, fit, run
from approxbench.backends.estimators.symbolic.compiled_expression import CompiledExpression
from approxbench.backends.estimators.symbolic.expression_tree import Factor, Term
from approxbench.backends.estimators.symbolic.input_transform import InputTransform
from approxbench.backends.estimators.symbolic.simplification import simplify_expression
from approxbench.core.expressions.parser import parse_formula


def run_comparison(task, model="symbolic"):
    return run(task, model, seeds=1, workers=0, progress=False)


@pytest.mark.parametrize(
    ("expression", "train"),
    [
        ("sqrt(x)", (0, 1)),
        ("abs(x)", (-1, 1)),
        ("0.37*a**1.3/b**2", (1, 4)),
        ("a/sqrt(1 - b**2/c**2)", {"a": (1, 5), "b": (1, 2), "c": (3, 10)}),
        ("64.2*exp(-0.083*t) + 21.3", (0, 40)),
        ("3.3*exp(-0.004*(x - 512.3)**2) + 0.41", (470, 560)),
        ("sin(pi*a)/(b**2 + 1)", (-1, 1)),
        ("2.5*a*log(b/c)", (1, 4)),
    ],
)
def test_the_recovered_formula_equals_the_target_text(expression, train):
    assert (
        fit(Task(target=expression, train=train, samples=200), "symbolic").formula() == expression
    )


@pytest.mark.parametrize(
    ("expression", "train", "extrapolate"),
    [
        ("9.317*x**2.713/(5.71 + x**2.713)", (0.1, 6), (6, 30)),
        ("12.71*exp(-4.317*exp(-0.4119*x))", (0, 8), (8, 30)),
        ("3.7e-19*exp(-x/2.9e-9)", (0, 1e-8), (1e-8, 2e-8)),
        ("1/(3 - x)", (-9, -4), (-20, -9)),
    ],
)
def test_inner_constants_are_fitted(expression, train, extrapolate):
    task = Task(target=expression, train=train, extrapolate=extrapolate, samples=200)
    assert run_comparison(task).case().extrapolation_relative_error < 1e-8


def test_a_constant_is_rounded_only_where_the_data_allow():
    task = Task(target="2*x**2 + 0.7321*y", train=(1, 3), samples=300)
    assert fit(task, "symbolic").formula() == task.target
    noisy_formula = fit(task.replace(noise=0.01), "symbolic").formula()
    assert noisy_formula.startswith("2*x**2 + 0.73")
    assert len(noisy_formula) > 20


def test_an_expression_is_recovered_from_noisy_data():
    task = Task(target="3.1*a/(0.8 + a)*b", train=(0.1, 5), extrapolate=(5, 20), noise=0.05)
    case = run_comparison(task).case()
    assert case.runs[0]["found_law"]
    assert case.extrapolation_relative_error < 0.01


def make_grid_task(expression, repeats=1, noise=0.0, **levels):
    rows = pd.DataFrame(list(product(*levels.values())) * repeats, columns=list(levels))
    y = parse_formula(expression)(rows) + np.random.default_rng(0).normal(0, noise, len(rows))
    return Task(data=rows.assign(y=y), inputs=list(levels), target="y", holdout=0)


def test_an_expression_is_recovered_from_few_replicated_levels():
    task = make_grid_task("4.21*s/(1.73 + s)", 6, 0.02, s=[0.1, 0.2, 0.5, 1, 2, 5, 10, 20])
    assert fit(task, "symbolic").predict([1000]) == pytest.approx(4.2, rel=0.02)


def test_an_expression_that_only_interpolates_grid_levels_is_rejected():
    task = make_grid_task("2.37*a/(1.13 + b)**2", a=np.linspace(1, 5, 7), b=np.linspace(1, 3, 6))
    assert fit(task, "symbolic").predict([[9, 30]]) == pytest.approx(2.37 * 9 / 31.13**2)


def test_a_poor_fit_to_few_rows_is_inadequate():
    task = make_grid_task("floor(7*x)%5 + j0(9*x)", x=np.linspace(0, 3, 9))
    assert not run_comparison(task).case().runs[0]["found_law"]


def test_an_inadequate_fit_is_reported_and_clipped():
    task = Task(target="floor(3*x) + j0(9*x)", train=(0, 3), extrapolate=(-50, 50), samples=300)
    model = Symbolic(effort=0.1)
    assert "found no law" in repr(run_comparison(task, model))
    fitted = fit(task, model)
    x = np.linspace(-1e6, 1e6, 9)
    assert np.abs(fitted.predict(x)).max() < 12
    np.testing.assert_allclose(parse_formula(fitted.formula())({"x": x}), fitted.predict(x))


def test_an_input_outside_the_formula_domain_is_clipped_to_the_training_range():
    fitted = fit(Task(target="sqrt(x)", train=(1, 4), sampling="grid"), "symbolic")
    assert fitted.predict([9, -9]) == pytest.approx([3, 1])


def make_random_expression(rng, depth):
    def make_factor():
        function = rng.choice(["", "exp", "log", "sin", "tanh", "cosh", "abs"])
        power = rng.choice([1.0, 2.0, -1.0, *([0.37] if function == "" else [])])
        return Factor(str(function), make_random_expression(rng, depth - 1), float(power))

    return tuple(
        Term(
            rng.uniform(0.3, 0.9),
            tuple(rng.choice([0.0, 1.0, -1.0, 0.43], 2).tolist()),
            tuple(make_factor() for _ in range(rng.integers(3) if depth else 0)),
        )
        for _ in range(rng.integers(1, 3))
    )


@pytest.mark.parametrize("seed", range(30))
def test_simplification_formatting_and_jacobian_agree_with_evaluation(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 1.3, (40, 2))
    expression = make_random_expression(rng, depth=1 + seed % 2)
    transform = InputTransform.from_data(x, x[:, 0], centering_threshold=1e3)
    dataset = transform.build_dataset(x, x[:, 0])
    with np.errstate(all="ignore"):
        compiled = CompiledExpression(expression, dataset)
        values = compiled.sum_values[0]
        if not np.isfinite(values).all() or np.abs(values).max() > 1e4:
            expression = make_random_expression(rng, depth=0)
            compiled = CompiledExpression(expression, dataset)
            values = compiled.sum_values[0]
        expression = simplify_expression(expression, dataset.is_positive)
        np.testing.assert_allclose(
            CompiledExpression(expression, dataset).sum_values[0], values, rtol=1e-9
        )
        formula_values = transform.build_formula(expression, "ab")({"a": x[:, 0], "b": x[:, 1]})
        np.testing.assert_allclose(formula_values, values, rtol=1e-9)
        free_mask = compiled.compute_free_mask(relax_exponents=True)
        direction = rng.normal(size=free_mask.sum())
        expected = direction @ compiled.compute_jacobian(free_mask)
        compiled.parameters[free_mask] += 1e-8 * direction
        compiled.evaluate_nodes()
    np.testing.assert_allclose(
        (compiled.sum_values[0] - values) / 1e-8, expected, rtol=1e-2, atol=1e-4
    )


def test_a_power_law_on_log_sampled_inputs_has_no_log_in_its_formula():
    for seed in range(4):
        task = Task(target="1.4*m**0.5/k**0.5", train={"m": (1, 9), "k": (1e2, 1e5)}, log="k")
        assert "log" not in fit(task.replace(samples=60), "symbolic", seed=seed).formula()


@pytest.mark.parametrize("seed", range(3))
def test_noisy_cooling_is_not_claimed_as_a_law(seed):
    t = np.linspace(0, 10, 30)
    y = 20 + 60 * np.exp(-0.1 * t) + np.random.default_rng(seed).normal(0, 0.5, 30)
    comparison = run_comparison(Task(data={"t": t, "y": y}, inputs=["t"], target="y", holdout=0))
    (record,) = comparison.case().runs
    assert not record["found_law"]
    assert record["rival_count"]
    assert "rival formulas fit the data as well" in repr(comparison)
    assert "clip" not in record["formula"]
    assert not record["formula"].startswith("80/")


def test_a_law_is_claimed_on_few_noisy_rows_that_rule_out_its_rivals():
    task = Task(target="24.4/v", train=(1, 6), samples=40, relative_noise=0.01)
    assert run_comparison(task).case().runs[0]["found_law"]


def test_a_noisy_curve_through_three_levels_has_rivals_that_agree_at_those_levels():
    task = make_grid_task("exp(x)", 10, 0.05, x=[1, 2, 3])
    assert not run_comparison(task).case().runs[0]["found_law"]
    regressor = fit(task, "symbolic").native
    x = np.array([[1.0], [2], [3], [5]])
    differences = regressor.predict_rivals(x)[:, 0] - regressor.predict(x)
    assert differences == pytest.approx([0, 0, 0, 7.3], abs=0.3)

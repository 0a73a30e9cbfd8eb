import numpy as np
import pytest

from approxbench import Fourier, Mlp, Piecewise, Polynomial, Rational, Symbolic, Task, fit, run
from approxbench.core.expressions.parser import parse_formula


def run_case(task, model, seeds=1):
    return run(task, model, seeds=seeds, workers=0, progress=False).case()


def test_a_polynomial_is_exact_far_from_the_origin_and_at_high_degree():
    offset_cubic = Task(target="(x - 1e6)**3 - 2*(x - 1e6)", train=(1e6, 1e6 + 2))
    assert run_case(offset_cubic, Polynomial(degree=3)).interpolation_rmse < 1e-8
    runge = Task(target="1/(1 + 25*x**2)", train=(-1, 1), samples=4000)
    assert run_case(runge, Polynomial(degree=100)).interpolation_rmse < 1e-6


@pytest.mark.parametrize(
    ("target", "noise", "degree"),
    [("x**4 - x", 0, 4), ("3*x**5 + x", 0.02, 5), ("x*y*z + x", 0.01, 3), ("2", 0.1, 0)],
)
def test_auto_selects_the_true_degree(target, noise, degree):
    case = run_case(Task(target=target, train=(-1, 1), noise=noise), "poly", seeds=5)
    assert np.median([seed_run["degree"] for seed_run in case.runs]) == degree


def test_auto_selects_the_true_degree_on_a_large_sample():
    task = Task(target="x*y*z + 1", train=(-1, 1), samples=700_000, noise=0.1, horizon=False)
    case = run_case(task, "poly")
    assert case.runs[0]["degree"] == 3
    # The blockwise QR fit must use every row.
    assert case.interpolation_rmse == pytest.approx(0.1 * np.sqrt(20 / 700_000), rel=0.4)
    assert case.train_rmse == pytest.approx(0.1, rel=0.01)


@pytest.mark.parametrize("name", ["spline", "rational"])
def test_an_automatically_sized_model_respects_the_size_limit(name):
    assert "past the limit" in run_case(Task(target="x", train=(0, 1), samples=10**7), name).reason


@pytest.mark.parametrize("name", ["poly", "symbolic", "spline", "forest", "boosting", "svr", "gp"])
@pytest.mark.parametrize("target", ["1e-9*sin(3*x)", "1e8 + sin(3*x)"])
def test_accuracy_is_invariant_to_target_scale_and_offset(name, target):
    assert run_case(Task(target=target, train=(0, 2), samples=200), name).interpolation_nrmse < 0.05


@pytest.mark.parametrize(
    ("target", "train", "model"),
    [
        ("1/(1 + (x/1e17)**0.7)", (0, 1e18), "poly"),
        ("sigmoid((x - 1e-19)/4e-21)", (0, 2e-19), "poly"),
        ("x > 0.5", (0, 1), "poly"),
        ("101325 + sin(3*x)", (-2, 2), "symbolic"),
    ],
)
def test_a_formula_reproduces_its_model_at_any_scale(target, train, model):
    fitted = fit(Task(target=target, train=train), model)
    x = np.linspace(*train, 99)
    formula_values = parse_formula(fitted.formula())({"x": x})
    np.testing.assert_allclose(formula_values, fitted.predict(x), rtol=0, atol=1e-7)


def test_a_fit_that_monomials_cannot_reproduce_has_no_formula():
    step = Task(target="x > 0.5", train=(0, 1), samples=300)
    assert run_case(step, Rational(degree=20)).formula is None


def test_fourier_is_exact_on_its_harmonics_and_extrapolates_periodically():
    task = Task(target="1 + sin(x) + cos(2*x - y)", train=(0, "2*pi"), extrapolate=(7, 20))
    case = run_case(task, Fourier(harmonics=3, period="2*pi"))
    assert case.extrapolation_rmse < 1e-10
    assert case.parameters == 25


def test_piecewise_constant_rmse_matches_the_quantization_error():
    case = run_case(Task(target="x", train=(0, 1), samples=20_000), Piecewise(pieces=10))
    assert case.interpolation_rmse == pytest.approx(0.1 / np.sqrt(12), rel=0.01)


def test_a_rational_fit_extrapolates_a_rational_target():
    assert run_case("runge", "rational").extrapolation_rmse < 1e-9


@pytest.mark.parametrize("name", ["gp", "svr", "spline", "forest", "boosting", "knn", "rational"])
def test_each_baseline_fits_a_smooth_curve(name):
    task = Task(target="100*sin((x - 2e9)/50)", train=(2e9, 2e9 + 300), samples=300, noise=1)
    assert run_case(task, name).interpolation_nrmse < 0.05


def test_a_baseline_is_skipped_above_its_sample_limit():
    case = run_case("square", "svr")
    assert (case.status, case.reason) == (
        "skipped",
        "svr suits up to 20,000 samples; there are 100,000",
    )


@pytest.mark.parametrize(
    "task", ["eql-f1", "eql-f2", "eql-f3", "fast-sine", "quartic", "nmu-product", "ishigami"]
)
def test_symbolic_finds_formulas_that_extrapolate(task):
    assert run_case(task, "symbolic", seeds=3).extrapolation_rmse < 0.005


def test_symbolic_distinguishes_a_sinusoid_from_a_power_of_the_same_variable():
    task = Task(target="x**3 + sin(2*x) - y", train=(-1, 1), extrapolate=(-2, 2), noise=0.001)
    case = run_case(task, "symbolic", seeds=3)
    assert case.extrapolation_rmse < 0.03
    assert case.formula.count("sin") == 1


@pytest.mark.parametrize(
    "model",
    [
        Polynomial(degree=6),
        Fourier(harmonics=2),
        Rational(degree=2),
        Symbolic(max_terms=3),
        Mlp(hidden=[], steps=50),
        *(
            Mlp(hidden=[3, 2], activation=activation, steps=50)
            for activation in ("identity", "relu", "tanh", "sigmoid", "sine", "snake", "product")
        ),
    ],
    ids=lambda model: model.label,
)
def test_an_exported_formula_reproduces_the_predictions(model):
    task = Task(target="sin(a/20) * b", train={"a": (1000, 1100), "b": (-1, 2)}, samples=200)
    fitted = fit(task, model)
    x, _ = task.source.draw_samples(1).inside
    formula = Task(target=fitted.formula(), train=task.train).source.formula
    np.testing.assert_allclose(formula(x), fitted.predict(x), atol=1e-8)


def test_unit_contributions_and_bias_sum_to_the_prediction():
    fitted = fit("quartic", Mlp(hidden=[6, 4], steps=200))
    x = np.linspace(-5, 5, 99)
    total = fitted.contributions(x).sum(axis=1) + fitted.bias
    np.testing.assert_allclose(total, fitted.predict(x), atol=1e-11)


@pytest.mark.parametrize("hidden", [[5], [4, 4], [3, 3, 3]])
def test_kinks_are_exactly_the_breakpoints_of_a_relu_network(hidden):
    fitted = fit("quartic", Mlp(hidden=hidden, activation="relu", steps=300))
    kinks = fitted.kinks()
    breakpoints = np.concatenate([[kinks[0] - 100], kinks, [kinks[-1] + 100]])
    values = fitted.predict(breakpoints)
    x = np.concatenate(
        [np.linspace(breakpoints[0], breakpoints[-1], 5000), np.linspace(-2, 2, 5000)]
    )
    np.testing.assert_allclose(np.interp(x, breakpoints, values), fitted.predict(x), atol=1e-7)
    assert (np.abs(np.diff(np.diff(values) / np.diff(breakpoints))) > 1e-9).all()


def test_a_formula_of_hundreds_of_terms_can_be_parsed():
    assert parse_formula(" + ".join(["2*x"] * 900))({"x": 1.0}) == 1800

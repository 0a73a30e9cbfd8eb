"""Intervals and `trusted` on data like measured tables: noisy, correlated and with categories."""

import numpy as np
import pandas as pd
import pytest

from approxbench import Polynomial, Task, fit, run


def fit_table(table, model, **options):
    table = pd.DataFrame(table)
    inputs = [name for name in table if name != "y"]
    return fit(Task(data=table, inputs=inputs, target="y", holdout=0, **options), model)


def compute_coverage(fitted, x, y):
    low, high = fitted.predict_interval(x)
    return np.mean((low <= y) & (y <= high))


def compute_half_widths(fitted, x):
    low, high = fitted.predict_interval(x)
    return (high - low) / 2


@pytest.mark.parametrize("model", ["poly", "forest", "gp"])
def test_intervals_follow_uneven_noise(model):
    rng = np.random.default_rng(0)

    def measure_target(x):
        return np.sin(3 * x) + rng.normal(0, 0.01 + 0.3 * x)

    x = rng.random(500)
    fitted = fit_table({"x": x, "y": measure_target(x)}, model)
    quiet, noisy = (np.linspace(start, start + 0.15, 2000) for start in (0.01, 0.84))
    assert compute_half_widths(fitted, noisy).mean() > 3 * compute_half_widths(fitted, quiet).mean()
    for x in (quiet, noisy):
        assert 0.82 < compute_coverage(fitted, x, measure_target(x)) < 0.99


def test_the_interval_of_a_forest_follows_the_trend_that_it_cannot_extrapolate():
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 400))
    fitted = fit_table({"a": a, "b": b, "y": 3 * a + b + rng.normal(0, 0.1, 400)}, "forest")
    x = {"a": rng.uniform(1.2, 3, 500), "b": rng.random(500)}
    y = 3 * x["a"] + x["b"] + rng.normal(0, 0.1, 500)
    low, high = fitted.predict_interval(x)
    predictions = fitted.predict(x)
    assert compute_coverage(fitted, x, y) > 0.9
    assert ((low < predictions) & (predictions < high)).all()
    assert np.median((predictions - low) / (high - predictions)) < 0.3


@pytest.mark.parametrize(("exponent", "scatter"), [(1, 0.01), (1, 0), (3, 0.005)])
def test_a_row_where_correlated_inputs_part_is_untrusted_and_covered(exponent, scatter):
    rng = np.random.default_rng(0)

    def make_rows(a, offset):
        b = a**exponent + rng.normal(offset, scatter, len(a))
        return {"a": a, "b": b, "y": a * b + a + b + rng.normal(0, 0.03, len(a))}

    fitted = fit_table(make_rows(rng.random(300), 0), "poly")
    on_curve, off_curve = (make_rows(rng.uniform(0.3, 0.6, 200), offset) for offset in (0, 0.3))
    assert fitted.trusted(on_curve).mean() > 0.9
    assert set(fitted.explain_trust(off_curve)) == {
        "the inputs break a relation that holds among the training rows"
    }
    assert compute_coverage(fitted, off_curve, off_curve["y"]) > 0.8
    widths = [np.median(compute_half_widths(fitted, rows)) for rows in (on_curve, off_curve)]
    assert widths[1] > 2 * widths[0]


def test_rare_and_unseen_categories_get_the_same_prediction_and_interval():
    rng = np.random.default_rng(0)
    weights = np.repeat([10, 1], [50, 30])
    codes, effects = rng.choice(80, 3000, p=weights / weights.sum()), rng.normal(0, 1, 80)
    table = pd.DataFrame({"x": rng.random(3000), "site": [f"s{code}" for code in codes]})
    table["y"] = table.x + effects[codes] + rng.normal(0, 0.03, 3000)
    fitted = fit_table(table, Polynomial(degree=1))
    common, rare = table[codes < 50], table[codes >= 50]
    np.testing.assert_array_equal(
        fitted.predict_interval(rare), fitted.predict_interval(rare.assign(site="new"))
    )
    assert 0.8 < compute_coverage(fitted, rare, rare.y) < 1
    assert np.median(compute_half_widths(fitted, common)) < 0.07
    assert set(fitted.explain_trust(rare)) == {
        "site has a category that is absent or too rare in training"
    }


def test_a_missing_value_widens_the_interval_by_the_effect_of_its_input():
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 300))
    fitted = fit_table({"a": a, "b": b, "y": 4 * a + rng.normal(0, 0.05, 300)}, "poly")
    x = {"a": [0.5, 0.5, np.nan], "b": [0.5, np.nan, 0.5]}
    assert compute_half_widths(fitted, x) == pytest.approx([0.082, 0.082, 1.8], rel=0.25)
    assert fitted.explain_trust(x) == ["", "", "a is missing, and the prediction depends on it"]


def test_explain_trust_names_the_output_the_input_and_the_cause():
    task = Task(
        target={"line": "a + b", "curve": "a + exp(4*b)"}, train=(0, 1), samples=150, noise=0.01
    )
    fitted = fit(task, "spline")
    x = [[0.5, 0.5], [1.1, 0.5], [0.5, 1.3], [3, 0.5], [np.nan, 0.5]]
    assert fitted.explain_trust(x) == [
        "",
        "",
        "curve: extrapolating b this far exceeds horizon_tolerance",
        "line: a is further outside its training range than any fold",
        "an input is outside its domain",
    ]
    assert fitted.trusted(x).tolist() == [True, True, False, False, False]
    assert fitted.explain_trust(np.empty((0, 2))) == []


def test_rival_formulas_widen_the_interval():
    t = np.linspace(0, 10, 30)
    y = 20 + 60 * np.exp(-0.1 * t) + np.random.default_rng(0).normal(0, 0.5, 30)
    fitted = fit_table({"t": t, "y": y}, "symbolic")
    assert abs(fitted.predict([40])[0] - 21.1) > 5
    assert compute_coverage(fitted, [40], 21.1) == 1
    assert not fitted.trusted([40])[0]


def test_the_interval_score_is_the_mean_winkler_score():
    task = Task(
        target="x^2", train=(0, 1), extrapolate=(1, 1.5), noise=0.1, samples=80, interval=0.8
    )
    case = run(task, "knn", seeds=1, workers=0, progress=False).case()
    fitted, samples = fit(task, "knn"), task.source.draw_samples(0)
    for score, x, y in (
        (case.interval_score, samples.inside.x, samples.holdout_y),
        (case.extrapolation_interval_score, samples.outside.x, samples.outside_y),
    ):
        low, high = fitted.predict_interval(x, 0.8)
        penalties = 2 / 0.2 * ((low - y) * (y < low) + (y - high) * (y > high))
        assert penalties.any()
        assert score == pytest.approx(np.mean(high - low + penalties))


@pytest.mark.parametrize("model", ["auto", "gp"])
def test_naming_the_side_does_not_change_the_intervals(model):
    task = Task(target="j0(5*a) + floor(3*b)", train=(0, 1), noise=0.3, samples=200)
    named = task.replace(extrapolate={"a": (1, 2), "b": (0, 1)})
    x = [[0.5, 0.5], [1.3, 0.5], [0.5, -0.2]]
    np.testing.assert_array_equal(
        fit(task, model).predict_interval(x), fit(named, model).predict_interval(x)
    )

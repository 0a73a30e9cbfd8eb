"""Prediction intervals and horizons use only the training rows, and stay valid outside them."""

import pickle
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from approxbench import Custom, Mlp, Polynomial, Pretrained, SpecError, Task, Tuned, fit, run
from approxbench.results.gate.baseline import BaselineEntry
from approxbench.results.gate.comparison import compare_entries
from approxbench.results.gate.thresholds import iter_threshold_violations
from approxbench.results.records import CaseGate

SINE_TASK = Task(
    name="wave", target="sin(3*x)", train=(0, 2), extrapolate=(-0.5, 2.5), samples=300, noise=0.05
)
LINEAR_MODEL = Polynomial(degree=1)


def run_comparison(task, model, seeds=1):
    return run(task, model, seeds=seeds, workers=0, progress=False)


def compute_interval_widths(fitted, x, level=0.9):
    low, high = fitted.predict_interval(x, level)
    return high - low


def make_model_with_error(error):
    """Return a model that predicts a + b + `error(x)`."""
    return Custom(train=lambda x, y, seed: lambda z: z.sum(axis=1) + error(z), name="mine")


def test_each_side_has_a_separate_horizon():
    task = Task(target="a + b", train=(0, 1), samples=50)
    model = make_model_with_error(lambda z: (z[:, 0] - 1).clip(0) + 0.1 * (-z[:, 1]).clip(0))
    limit = 0.1 * task.source.draw_samples(0).target_std
    (record,) = run_comparison(task, model).case().runs
    expected = {"a+": limit, "a-": 10, "b+": 10, "b-": 10 * limit}
    assert record["horizons"] == pytest.approx(expected)
    assert (record["horizon"], record["horizon_direction"]) == (pytest.approx(limit / 1.1), "a+ b-")
    tolerant_case = run_comparison(task.replace(horizon_tolerance=0.3), model).case()
    assert tolerant_case.horizon == pytest.approx(3 * record["horizon"])
    assert tolerant_case.task_fingerprint == task.fingerprint


def test_the_report_finds_the_corner_that_the_test_points_miss(tmp_path):
    task = Task(target="a + b", train=(0, 1), samples=50)
    comparison = run_comparison(
        task, make_model_with_error(lambda z: 0.08 * (z[:, 0] * z[:, 1]).clip(0, 1) ** 900)
    )
    assert comparison.case().interpolation_max_error < 0.01
    assert "fails at edge" in repr(comparison)
    comparison.save(tmp_path, plots=False)
    report = (tmp_path / "report.md").read_text("utf-8")
    assert "largest error in range 0.08, on seed 0 at a = 1, b = 1" in report
    assert "already fails at the edge, worst towards a+ b+" in report
    assert "Outside, the fit fails at the edge." in report


def test_the_report_summary_agrees_with_the_table(tmp_path):
    task = Task(target="x^2", train=(0, 1), extrapolate=(1, 3), samples=50, noise=0.001)
    for models, expected_phrases in (
        (["poly", "knn"], ["poly is the most accurate", "poly can be used", "A fit takes"]),
        (
            [LINEAR_MODEL, "knn"],
            ["knn is the most accurate", "no model holds over the task's range"],
        ),
    ):
        run_comparison(task, models, seeds=2).save(tmp_path, plots=False)
        opening = (tmp_path / "report.md").read_text("utf-8").split("\n\n")[3]
        assert all(phrase in opening for phrase in expected_phrases), opening


@pytest.mark.parametrize("model", ["poly", "gp", "knn", "spline", "svr"])
def test_intervals_cover_in_range_and_outside(model):
    case = run_comparison(SINE_TASK.replace(interval=0.9), model, seeds=3).case()
    assert 0.86 < case.coverage < 0.96
    assert case.interval_width == pytest.approx(2 * 1.645 * 0.05, rel=0.3)
    assert case.extrapolation_coverage > 0.85
    assert case.infinite_share == case.extrapolation_infinite_share == 0


def test_a_correct_model_has_narrow_intervals_within_the_calibrated_distance():
    task = Task(target="2*x", train=(0, 1), noise=0.2, interval=0.9)
    fitted = fit(task, LINEAR_MODEL)
    inside, near, far = compute_interval_widths(fitted, [0.5, 1.2, 50])
    assert inside <= near < 2 * inside
    assert far == np.inf
    assert fitted.trusted([0.5, 1.2, 50, np.nan]).tolist() == [True, True, False, False]
    assert all(
        record["estimate_is_lower_bound"]
        for record in run_comparison(task, LINEAR_MODEL, 5).case().runs
    )


def test_a_fit_that_is_wrong_in_range_is_trusted_nowhere():
    fitted = fit(SINE_TASK, LINEAR_MODEL)
    assert fitted.estimated_horizon == 0
    assert not fitted.trusted([1.0]).any()


@pytest.mark.parametrize("model", ["knn", "svr", "spline"])
def test_the_estimated_horizon_is_near_the_true_one(model):
    case = run_comparison(
        Task(target="x + x^2", train=(0, 1), interval=0.9, horizon_tolerance=0.3), model
    ).case()
    assert case.horizon / 3 < case.estimated_horizon < 2 * case.horizon


def test_unsampled_interior_regions_and_corners_are_outside_the_support():
    fitted = fit(SINE_TASK.replace(train=[(0, 0.7), (1.3, 2)]), "knn")
    supported_width, unsupported_width = compute_interval_widths(fitted, [0.3, 1])
    assert unsupported_width > 3 * supported_width
    low, high = fitted.predict_interval([1])
    assert low < np.sin(3) < high
    assert fitted.trusted([0.3, 1]).tolist() == [True, False]

    a, b = np.random.default_rng(0).random((2, 1500))
    rows = {"a": a[a + b < 1], "b": b[a + b < 1], "y": (a * a + b)[a + b < 1]}
    fitted = fit(Task(data=rows, target="y", train={"a": (0, 1), "b": (0, 1)}), "knn")
    assert fitted.trusted([[0.3, 0.3], [0.75, 0.75]]).tolist() == [True, False]
    assert np.divide(*compute_interval_widths(fitted, [[0.75, 0.75], [0.3, 0.3]])) > 10


def test_intervals_widen_with_the_level_and_are_infinite_with_too_few_rows():
    fitted = fit(SINE_TASK.replace(samples=30), "poly")
    assert (
        compute_interval_widths(fitted, [1], 0.5)
        < compute_interval_widths(fitted, [1], 0.9)
        < compute_interval_widths(fitted, [1], 0.99)
        == np.inf
    )
    with pytest.raises(ValueError, match="between 0 and 1"):
        fitted.predict_interval([1], 90)
    with pytest.raises(SpecError, match="interval: should be less than 1"):
        SINE_TASK.replace(interval=90)


def test_intervals_scale_with_the_predictive_standard_deviation():
    x = np.random.default_rng(0).random(300)
    y = np.exp(4 * x + np.random.default_rng(1).normal(0, 0.1, 300))
    fitted = fit(Task(data={"x": x, "y": y}, target="y", train={"x": (0, 1)}), "gp")
    assert np.divide(*compute_interval_widths(fitted, [0.9, 0.1])) == pytest.approx(
        np.exp(3.2), rel=0.3
    )


def test_intervals_are_nearly_invariant_to_units_offsets_and_duplicate_rows():
    x, y = SINE_TASK.source.draw_samples(0).train

    def fit_interval_widths(x, y, x_query):
        task = Task(data={"x": x, "y": y}, target="y", train={"x": (-1e12, 1e12)}, holdout=0)
        return compute_interval_widths(fit(task, "knn"), x_query)

    x_query = np.array([1, 2.3])
    expected = fit_interval_widths(x[:, 0], y, x_query)
    rescaled = fit_interval_widths(1e9 + 1e3 * x[:, 0], 7 + y / 1e6, 1e9 + 1e3 * x_query)
    assert rescaled == pytest.approx(expected / 1e6, 0.03)
    repeated = fit_interval_widths(x[:, 0].repeat(4), y.repeat(4), x_query)
    assert repeated == pytest.approx(expected, rel=0.3)


def test_intervals_support_categories_missing_values_log_inputs_and_two_outputs():
    rng = np.random.default_rng(0)
    size, kind = 10 ** rng.uniform(-4, 0, 200), rng.choice(["a", "b"], 200)
    frame = pd.DataFrame({"size": size, "kind": kind, "idle": [np.nan, 1] * 100})
    frame = frame.assign(up=np.log(size) + rng.normal(0, 0.1, 200), down=(kind == "a") * 1.0)
    inputs = ["size", "kind", "idle"]
    task = Task(data=frame, inputs=inputs, target=["up", "down"], log="size", interval=0.9)
    model = Tuned("poly", {"degree": [1, 2]})
    fitted = fit(task, model)
    queries = pd.DataFrame(
        [(0.01, "a", np.nan), (2, "b", 1), (1e-9, "a", 1), (0.01, "new", 1), (0.01, "a", 2)],
        columns=inputs,
    )
    assert np.isfinite(compute_interval_widths(fitted, queries)).tolist() == [
        [is_finite] * 2 for is_finite in (1, 1, 1, 0, 0)
    ]
    assert fitted.trusted(queries).tolist() == [True, True, False, False, False]
    assert run_comparison(task, model).case().output("up").coverage > 0.75


def test_refits_run_only_on_request_and_are_excluded_from_the_fit_time():
    sample_counts = []

    def train(x, y, seed):
        sample_counts.append(len(y))
        time.sleep(0.02)
        return lambda z: np.sin(3 * z[:, 0])

    assert run_comparison(SINE_TASK, Custom(train=train)).case().coverage is None
    fit(SINE_TASK, Custom(train=train))
    assert sample_counts == [300, 300]
    case = run_comparison(SINE_TASK.replace(interval=0.9), Custom(train=train)).case()
    assert len(sample_counts) > 10
    assert case.fit_seconds + case.setup_seconds < 0.02 * 5


def test_intervals_are_independent_of_the_test_points():
    other = SINE_TASK.replace(
        target="where(x > 2, 99, sin(3*x))", extrapolate=(5, 9), test_samples=9
    )
    x = np.linspace(-1, 3, 30)
    np.testing.assert_array_equal(
        compute_interval_widths(fit(SINE_TASK, "poly"), x),
        compute_interval_widths(fit(other, "poly"), x),
    )


def test_a_failed_refit_makes_outside_intervals_infinite_and_reports_the_error():
    def train(x, y, seed):
        if x.max() < 1.9:
            raise RuntimeError("too narrow")
        return lambda z: np.sin(3 * z[:, 0])

    model = Custom(train=train)
    message = "infinite: RuntimeError: too narrow"
    with pytest.warns(UserWarning, match=message):
        widths = compute_interval_widths(fit(SINE_TASK, model), [-0.2, 1, 2.2])
    assert np.isinf(widths)[1:].tolist() == [0, 1]
    assert message in repr(run_comparison(SINE_TASK.replace(interval=0.9), model))


@pytest.mark.parametrize("backend", ["torch", "keras"])
def test_refits_leave_a_network_unchanged(backend):
    fitted = fit(SINE_TASK, Mlp(hidden=[5], steps=50, batch_size=1), backend=backend)
    x = [0.5, 2.2]
    before = fitted.predict(x)
    low, high = fitted.predict_interval(x)
    assert ((low < before) & (before < high)).all()
    np.testing.assert_array_equal(fitted.predict(x), before)


def test_intervals_are_unchanged_by_pickling_and_later_estimator_changes(tmp_path):
    ridge = Ridge()
    fitted = fit(SINE_TASK, ridge)
    x = [1, 2.2, 9]
    expected = compute_interval_widths(fit(SINE_TASK, Ridge()), x).tolist()
    ridge.set_params(alpha=1e9)
    (tmp_path / "model").write_bytes(pickle.dumps(fitted))
    code = f"import pickle; low, high = pickle.load(open('model', 'rb')).predict_interval({x})"
    command = [sys.executable, "-c", f"{code}; print((high - low).tolist())"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == str(expected)
    assert compute_interval_widths(fitted, x).tolist() == expected
    assert compute_interval_widths(pickle.loads(pickle.dumps(fitted)), x).tolist() == expected


def test_a_pretrained_model_has_no_intervals():
    model = Pretrained(lambda x: x[:, 0])
    assert run_comparison(SINE_TASK.replace(interval=0.9), model).case().coverage is None
    with pytest.raises(ValueError, match="cannot be refitted"):
        fit(SINE_TASK, model).trusted([1])


@pytest.fixture
def make_coverage_record(record):
    def make_record(coverage, infinite_fraction, **gate):
        jitter = np.linspace(0, 0.004, 20)
        return record(
            interpolation_rmse=[1] * 20,
            extrapolation_coverage=coverage - jitter,
            extrapolation_infinite_share=[infinite_fraction] * 20,
            fields={"task_settings": {"interval": 0.9}, "gate": CaseGate(**gate)},
        )

    return make_record


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ((0.99, 0), (0.91, 0), []),
        ((0.91, 0), (0.89, 0.01), []),
        ((0.91, 0), (0.8, 0), ["extrapolation_coverage"]),
        ((0.91, 0), (1, 0.5), ["extrapolation_infinite_share"]),
    ],
)
def test_the_gate_compares_the_coverage_shortfall_and_the_infinite_share(
    make_coverage_record, before, after, expected
):
    disabled = {"extrapolation_infinite_share": None}
    old, new = (
        BaselineEntry.from_case(make_coverage_record(*pair, tolerance=disabled), {})
        for pair in (before, after)
    )
    assert [
        result.metric for result in compare_entries("case", old, new, 1).filter_by_outcome("worse")
    ] == expected


def test_infinite_intervals_do_not_satisfy_a_coverage_threshold(make_coverage_record):
    limit = {"at_least": {"extrapolation_coverage": 0.85}}
    assert not list(iter_threshold_violations(make_coverage_record(0.95, 0.02, **limit)))
    assert "infinite intervals count as misses" in next(
        iter_threshold_violations(make_coverage_record(1, 1, **limit))
    )
    allowed = {"at_most": {"extrapolation_infinite_share": 0.6}}
    assert not list(iter_threshold_violations(make_coverage_record(0.95, 0.5, **limit, **allowed)))


def test_the_intervals_of_a_spec_are_scored_plotted_and_gated(project):
    def write_spec(interval):
        task = 'target = "x^2"\ntrain = [0, 1]\nextrapolate = [1, 2]\nnoise = 0.1\nsamples = 80'
        project.write_spec(task=f"[task.bend]\n{task}\ninterval = {interval}\n", line={})

    write_spec(0.9)
    result = project.run_cli("run", "--out=out", "--baseline=b.json", "--update")
    result.stdout.fnmatch_lines(["90% intervals:", "*coverage*infinite*est. horizon*"])
    assert "overflows" not in result.stdout.str()
    figures = " ".join(path.name for path in (project.path / "out/figures").iterdir())
    assert "bands" in figures
    assert "coverage" in figures
    assert project.run_pytest("--approx-baseline=b.json").ret == 0
    write_spec(0.5)
    project.run_pytest("--approx-baseline=b.json").stdout.fnmatch_lines(["*interval: 0.9 -> 0.5*"])


def test_a_budget_task_neither_plots_nor_reports_a_horizon():
    comparison = run_comparison(SINE_TASK.replace(budget=60), "poly")
    assert "horizon" not in repr(comparison)
    assert len(comparison.plot_distance().axes[0].lines) == 1


def test_the_distance_plot_keeps_its_scale_when_probes_overflow():
    model = make_model_with_error(lambda z: 1e-3 * np.exp(z[:, 0] ** 4))
    low, high = (
        run_comparison(Task(target="a + b", train=(0, 1)), model).plot_distance().axes[0].get_ylim()
    )
    assert 1e-5 < low < 1e-2 < high < 1e7


def test_refits_restore_a_model_that_train_reuses():
    shared = Ridge()
    task = SINE_TASK.replace(interval=0.9)
    model = Custom(train=lambda x, y, seed: shared.fit(x, y))
    expected = run_comparison(SINE_TASK, Ridge()).case().interpolation_rmse
    assert run_comparison(task, model).case().interpolation_rmse == expected


@pytest.fixture
def imbalanced_frames():
    """Kind "a" has only small x, and "z" has one row. In the second frame, 20% of x is missing."""
    rng = np.random.default_rng(0)
    kind = np.array(["a"] * 100 + ["b"] * 299 + ["z"])
    x = rng.random(400) * np.where(kind == "a", 0.2, 1)
    frame = pd.DataFrame({"x": x, "kind": kind, "y": 3 * x + (kind == "a")})
    return frame, frame.assign(x=np.where(np.arange(400) % 5, x, np.nan))


def test_the_training_support_is_separate_for_each_category(imbalanced_frames):
    fitted = fit(Task(data=imbalanced_frames[0], inputs=["x", "kind"], target="y"), "knn")
    assert fitted.trusted({"x": 0.9, "kind": ["b", "a"]}).tolist() == [True, False]
    low, high = fitted.predict_interval({"x": 0.9, "kind": ["b", "a"]})
    assert low[1] < 3 * 0.9 + 1 < high[1] < np.inf
    assert high[0] - low[0] < 0.1


def test_rows_with_a_missing_value_are_calibrated_separately(imbalanced_frames):
    fitted = fit(Task(data=imbalanced_frames[1], inputs=["x", "kind"], target="y"), "forest")
    queries = {"x": [0.8, np.nan], "kind": "b"}
    complete_width, missing_value_width = compute_interval_widths(fitted, queries)
    assert missing_value_width > max(2, 3 * complete_width)
    assert not fitted.trusted(queries)[1]


def test_a_rare_category_works_with_a_pipeline_that_rejects_unseen_ones(imbalanced_frames):
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    task = Task(data=imbalanced_frames[0], inputs=["x", "kind"], target="y", holdout=0)
    fitted = fit(task, Tuned(make_pipeline(encoder, Ridge()), {"ridge__alpha": [99, 1e-6]}))
    assert fitted.chosen == {"ridge__alpha": 1e-6}
    assert compute_interval_widths(fitted, {"x": 1.1, "kind": "b"}) < 0.01

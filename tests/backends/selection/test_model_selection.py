"""Model selection on the training rows: folds, `Tuned` and `auto`."""

import pickle
import time
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from approxbench import (
    Auto,
    Custom,
    Knn,
    Mlp,
    Polynomial,
    Pretrained,
    SpecError,
    Svr,
    Task,
    Tuned,
    fit,
    run,
)
from approxbench.backends.interfaces import FitRequest
from approxbench.backends.models.ensemble import Ensemble
from approxbench.backends.models.registry import KINDS
from approxbench.backends.selection.regions import RegionalFolds
from approxbench.backends.selection.splitters import make_edge_folds, make_random_folds
from approxbench.suite.spec.loading import load_spec

SINE_TASK = Task(target="sin(3*x)", train=(0, 2), extrapolate=(2, 3), samples=80, noise=0.02)


def run_single_case(task, model, seeds=1):
    return run(task, model, seeds=seeds, workers=0, progress=False).case()


def make_fit_request(task):
    samples = task.source.draw_samples(0)
    return task.source.build_fit_request("sklearn", samples.train, samples.groups, 0)


def test_edge_folds_hold_out_the_sides_that_the_task_names():
    task = Task(target="a+b", train=(0, 1), extrapolate={"b": (-1, 0)}, samples=200)
    request = make_fit_request(task)
    folds, x = make_edge_folds(request), request.x
    assert [len(fold.validation_indices) for fold in folds] == [40, 100]
    assert all(
        x[fold.validation_indices, 1].max() < x[fold.train_indices, 1].min() for fold in folds
    )


def test_edge_folds_hold_out_every_side_by_default():
    request = make_fit_request(Task(target="a+b", train=(-1, 1), samples=400))
    train, validation = (
        np.abs(request.x[rows]).max(axis=1) for rows in make_edge_folds(request)[1]
    )
    assert train.max() < 0.8
    assert validation.min() > 0.6


def test_a_table_with_only_an_extrapolate_range_has_that_extrapolation_side():
    frame = pd.DataFrame({"kind": ["a", "b"] * 50, "age": np.arange(100.0), "y": np.arange(100.0)})
    task = Task(data=frame, inputs=["kind", "age"], target="y", extrapolate={"age": (70, 200)})
    assert make_fit_request(task).extrapolation_sides == ((1, 1),)


@pytest.mark.parametrize("level_count", [2, 3, 4, 6])
def test_no_edge_fold_of_a_grid_leaves_an_input_constant(level_count):
    x = np.array(list(product(range(level_count), repeat=2)), float)
    folds = make_edge_folds(FitRequest("sklearn", x, x[:, 0], 0))
    assert bool(folds) == (level_count > 3)
    assert all(np.ptp(x[fold.train_indices], axis=0).all() for fold in folds)


def test_duplicate_inputs_stay_in_one_fold():
    x = np.tile(np.random.default_rng(0).random((30, 2)), (4, 1))
    for fold in make_random_folds(FitRequest("sklearn", x, x[:, 0], 0)):
        assert not set(x[fold.train_indices, 0]) & set(x[fold.validation_indices, 0])


@pytest.mark.parametrize("select", ["edge", "inside"])
def test_a_search_uses_only_training_rows_and_never_splits_a_group(select):
    hull, speed = np.divmod(np.arange(300), 10)
    task = Task(
        data={"hull": hull, "speed": speed, "y": hull + speed}, inputs=["hull", "speed"],
        target="y", groups="hull", extrapolate={"speed": (8, 9)},
    )  # fmt: skip
    training_hulls = set(task.source.draw_samples(0).train.x["hull"])
    is_held_out = []

    def train(x, y, seed, shift):
        assert set(x["hull"]) <= training_hulls
        assert x["speed"].max() < 8

        def predict(z):
            if not z.equals(x):
                is_held_out.append(set(z["hull"]) <= training_hulls - set(x["hull"]))
            return z["hull"] + z["speed"] + shift

        return predict

    model = Tuned(Custom(train=train), {"shift": [3, 0, 1]}, select=select)
    assert fit(task, model).chosen == {"shift": 0}
    assert is_held_out
    assert all(is_held_out)


@pytest.mark.parametrize("model", [Tuned("svr", trials=6), Auto()], ids=["tuned", "auto"])
def test_selection_is_independent_of_the_test_points(model):
    other = SINE_TASK.replace(
        target="where(x > 2, 50*x, sin(3*x))", extrapolate=(2, 40), test_samples=17
    )
    first, second = (run_single_case(task, model, seeds=2).runs for task in (SINE_TASK, other))
    for key, is_equal in (("chosen", True), ("train_rmse", True), ("extrapolation_rmse", False)):
        assert ([record[key] for record in first] == [record[key] for record in second]) == is_equal


def test_edge_and_inside_strategies_can_select_different_models():
    task = Task(target="sqrt(x)", train=(1, 9), extrapolate=(9, 20), samples=200, noise=0.002)
    space = {"degree": [2, 8]}
    assert fit(task, Tuned("poly", space)).chosen == {"degree": 2}
    assert fit(task, Tuned("poly", space, select="inside")).chosen == {"degree": 8}
    assert fit(task.replace(extrapolate=None), Tuned("poly", space)).chosen == {"degree": 8}


def test_tuning_reduces_the_svr_error_threefold():
    task = Task(target="exp(sin(pi*x) + y**2)", train=(-1, 1), samples=150)
    untuned, tuned = (
        run_single_case(task, model).interpolation_rmse for model in ("svr", Tuned("svr"))
    )
    assert tuned < untuned / 3


def test_the_selected_model_is_refitted_and_the_time_includes_the_search():
    sample_counts = []

    def train(x, y, seed, level):
        sample_counts.append(len(y))
        time.sleep(0.01)
        return lambda z: np.full(len(z), level)

    case = run_single_case(
        SINE_TASK, Tuned(Custom(train=train), {"level": {"low": 0.0, "high": 1}}, trials=7)
    )
    assert sample_counts[:7] == [64] * 7
    assert sample_counts[-1] == 80
    assert case.fit_seconds >= 0.01 * len(sample_counts)


def test_a_candidate_that_fails_or_diverges_is_discarded():
    def train(x, y, seed, behavior):
        if behavior == "raises" or (behavior == "raises on all rows" and len(y) == 80):
            raise RuntimeError("no")
        slope = {"nan": np.nan, "huge": 1e30, "works": 0.5}.get(behavior, 1)
        return lambda z: slope * np.sin(3 * z[:, 0])

    behaviors = ["raises", "nan", "huge", "raises on all rows", "works"]
    assert fit(SINE_TASK, Tuned(Custom(train=train), {"behavior": behaviors})).chosen == {
        "behavior": "works"
    }
    failed = run_single_case(SINE_TASK, Tuned(Custom(train=train), {"behavior": ["nan", "raises"]}))
    assert failed.status == "error"
    assert "RuntimeError: no" in failed.reason


def test_a_pipeline_is_tuned_over_a_distribution_and_an_integer_range():
    space = {
        "polynomialfeatures__degree": {"low": 1, "high": 3},
        "ridge__alpha": stats.loguniform(1e-9, 1e-8),
    }
    model = Tuned(make_pipeline(PolynomialFeatures(), Ridge()), space)
    fitted = pickle.loads(pickle.dumps(fit(Task(target="x^3", train=(0, 1)), model)))
    assert fitted.chosen["polynomialfeatures__degree"] == 3
    assert fitted.predict([2]) == pytest.approx(8, abs=1e-3)


@pytest.mark.needs("torch", "keras")
def test_a_tuned_network_selects_the_same_values_on_every_backend():
    model = Tuned(Mlp(hidden=[4], steps=60), {"learning_rate": [1e-5, 0.03]})
    comparison = run(SINE_TASK, model, seeds=1, workers=0, progress=False)
    assert [case.runs[0]["chosen"] for case in comparison] == [{"learning_rate": 0.03}] * 3


@pytest.mark.parametrize("name", sorted(KINDS.keys() - {"custom", "pretrained", "auto"}))
def test_each_default_search_space_is_valid(name):
    space = KINDS[name].search_space
    assert Tuned(KINDS[name](), space).to_config().keys() > {f"tune.{key}" for key in space}


def test_an_integer_bound_may_be_written_as_a_float():
    fitted = fit(SINE_TASK, Tuned("poly", {"degree": {"low": 1, "high": 1e1}}))
    assert isinstance(fitted.chosen["degree"], int)


def test_a_search_without_validation_folds_fails():
    case = run_single_case(SINE_TASK.replace(samples=2), Tuned(Ridge(), {"alpha": [9, 1]}))
    assert "to compare on" in case.reason


def test_the_cost_limit_narrows_a_default_space_and_keeps_the_trial_count():
    small, large = (
        [model.c for model, _ in Tuned("svr")._iter_candidates(0, sample_count)]
        for sample_count in (100, 10_000)
    )
    assert len(small) == len(large) == 20
    assert max(large) <= 40 < max(small)


def test_explicitly_set_parameters_are_not_searched():
    assert fit(SINE_TASK, Tuned(Svr(c=3), trials=3)).chosen.keys() == {"epsilon", "gamma"}


@pytest.mark.parametrize(
    ("make_model", "message"),
    [
        (lambda: Tuned(Svr(), {"gama": [1]}), "tune.gama: unknown key; did you mean 'gamma'"),
        (lambda: Tuned(Ridge(), {"alfa": [1]}), "tune.alfa: unknown parameter"),
        (lambda: Tuned(Svr(), {"c": 3}), "tune.c: should be a list"),
        (lambda: Tuned(Svr(), {"c": [1, -1]}), "tune.c: should be greater than 0"),
        (lambda: Tuned(Svr(), {"c": {"low": 2, "high": 1}}), "tune.c.high: should be above low"),
        (lambda: Tuned(Svr(), {"c": {"low": 0, "high": 1, "log": True}}), "above zero"),
        (lambda: Tuned(Ridge()), "name the keys to search"),
        (lambda: Tuned(Pretrained(abs), {"a": [1]}), "a pretrained model cannot be tuned"),
        (lambda: Tuned("svm"), "did you mean 'svr'"),
    ],
)
def test_an_invalid_search_is_rejected_with_a_specific_message(make_model, message):
    with pytest.raises(SpecError, match=message):
        make_model()


def test_the_report_of_a_spec_shows_the_selected_values_and_selection_method(project):
    project.write_file("a.approx.toml", """
        seeds = 2
        [task.cubic]
        target = "x^3"
        train = [0, 1]
        samples = 40
        [model.tuned]
        kind = "polynomial"
        tune.degree = [1, 3]
        trials = 5
        [model.swept]
        kind = "polynomial"
        sweep.degree = [1, 3]
        [use]
        models = ["auto"]
    """)  # fmt: skip
    result = project.run_pytest("--approx-workers=0")
    result.assert_outcomes(passed=4)
    lines = ["*auto chose symbolic*", "*tuned chose degree=3", "*swept is picked on the test*"]
    result.stdout.fnmatch_lines_random(lines)


@pytest.mark.parametrize(
    ("config", "message"),
    [("trials=3", "m.trials: applies only with tune"), ("tune.c=[1]\nsweep.c=[2]", "is tuned too")],
)
def test_a_key_without_effect_is_rejected(project, config, message):
    project.write_file("a.approx.toml", f'[use]\ntasks=["line"]\n[model.m]\nkind="svr"\n{config}')
    with pytest.raises(SpecError, match=message):
        load_spec(project.path / "a.approx.toml")


@pytest.mark.parametrize(
    ("target", "chosen"), [("x*sin(4*x)", {"symbolic"}), ("digamma(x + 2)", {"rational", "gp"})]
)
def test_auto_selects_a_kind_that_extrapolates(target, chosen):
    case = run_single_case(
        Task(target=target, train=(-1, 3), extrapolate=(3, 6), samples=60), "auto"
    )
    assert case.extrapolation_nrmse < 1e-3
    assert case.runs[0]["chosen"] in chosen


def test_auto_breaks_a_tie_by_the_fewest_parameters():
    assert fit(Task(target="2*x + 1", train=(0, 1), samples=50, noise=0.1), "auto").parameters == 2


def test_auto_combines_candidates_and_weights_each_side_separately():
    # The target is flat below 0.4, which suits trees, and then grows, which does not.
    task = Task(target="j0(6*b) + 9*relu(a - 0.4)**1.7", train=(0, 1), samples=300, noise=0.3)
    fitted = pickle.loads(pickle.dumps(fit(task, "auto")))
    assert {"gp", "boosting"} <= set(fitted.chosen.split("+"))
    assert len(fitted.native) == len(fitted.chosen.split("+"))
    b = np.linspace(0, 1, 50)
    for a, max_rmse in ((-0.3, 0.3), (0.5, 0.15), (1.2, 0.6)):
        x = np.column_stack([np.full(50, a), b])
        assert np.sqrt(np.mean((fitted.predict(x) - task.source.formula(x)) ** 2)) < max_rmse
    assert (
        np.abs(np.diff(fitted.predict({"a": np.linspace(0.98, 1.02, 999), "b": 0.5}))).max() < 0.01
    )


def test_far_outside_an_ensemble_favors_the_member_that_stays_near_the_targets():
    x = np.linspace(0, 1, 50)[:, None]
    request = FitRequest("sklearn", x, x[:, 0], 0)
    ensemble = Ensemble(
        members=[Polynomial(degree=1), Knn()],
        weights=np.tile([0.7, 0.3], (3, 1)),
        regions=RegionalFolds(request).regions,
    )
    near, far = ensemble.fit(request).predict(np.array([[1.9], [6]]))
    assert (near, far) == pytest.approx((1.9, 1), abs=0.1)


def test_auto_refits_its_ensemble_to_rows_that_the_search_did_not_use():
    task = Task(target="j0(9*x)", train=(0, 1), samples=3000, noise=0.5, interval=0.9)
    case = run_single_case(task, "auto")
    assert "+" in case.runs[0]["chosen"]
    assert case.interpolation_rmse < 0.04
    assert 0.87 < case.coverage < 0.94


@pytest.mark.parametrize("model", [Auto(), Tuned(Knn(), trials=3), Tuned(Polynomial(), trials=4)])
def test_a_search_supports_categories_missing_values_log_inputs_and_two_outputs(model):
    rng = np.random.default_rng(0)
    size, kind = 10 ** rng.uniform(-3, 0, 90), rng.choice(["a", "b"], 90)
    frame = pd.DataFrame({"size": size, "kind": kind, "idle": [np.nan, 1, 1] * 30})
    frame = frame.assign(up=np.log(size) + (kind == "a"), down=-np.log(size))
    task = Task(data=frame, inputs=["size", "kind", "idle"], target=["up", "down"], log="size")
    case = run_single_case(task, model)
    assert all(case.output(name).interpolation_nrmse < 0.1 for name in ("up", "down"))
    assert case.output("up").runs[0]["chosen"]
    assert fit(task, model).predict(frame).shape == (90, 2)


@pytest.mark.parametrize("samples", [2, 3, 6])
def test_auto_fits_very_few_rows(samples):
    task = Task(target="2*x", train=(0, 1), extrapolate=(1, 2), samples=samples)
    assert run_single_case(task, "auto").train_rmse < 1e-3


def test_a_new_process_fits_on_one_thread(project):
    project.write_file("script.py", """
        from threadpoolctl import threadpool_info
        from approxbench import Custom, fit

        def train(x, y, seed):
            assert {library["num_threads"] for library in threadpool_info()} == {1}
            return lambda z: z[:, 0]

        fit("line", Custom(train=train, backend="sklearn"))
    """)  # fmt: skip
    assert project.pytester.runpython(project.path / "script.py").ret == 0

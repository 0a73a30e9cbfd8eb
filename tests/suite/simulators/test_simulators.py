"""Expensive simulators, tested by counting their calls."""

import math
import sys
import time

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.svm import SVR

from approxbench import Custom, Mlp, Polynomial, SpecError, Task, fit, run
from approxbench.core.expressions.parser import parse_formula

REGIONS = {"train": {"a": (0, 1), "b": (1, 2)}, "extrapolate": {"a": (0, 2)}}
SOLVER_SOURCE = """
import os, time
from pathlib import Path
def solve(a, b):
    with open(Path(__file__).with_name("calls.log"), "a") as log:
        log.write(f"{os.getpid()}\\n")
    time.sleep(SLEEP_SECONDS)
    if CRASHES and a < 0.1:
        os._exit(1)
    return {"lift": a * b, "drag": 50 * a * a + SHIFT}
"""
TASK_SPEC = """
[task.wing]
target = "solver:solve"
train = { a = [0, 1], b = [1, 2] }
"""
LINEAR_MODEL_SPEC = '\n[model.p]\nkind = "polynomial"\ndegree = 1\n'


class CountingSimulator:
    def __init__(self, function=lambda a, b: {"p": a * b, "q": math.sin(a), "r": 100 * b}):
        self.function, self.call_count = function, 0

    def __call__(self, a, b):
        self.call_count += np.size(a)
        return self.function(a, b)

    def pop_call_count(self):
        call_count, self.call_count = self.call_count, 0
        return call_count


def run_comparison(tasks, models="poly", seeds=2):
    return run(tasks, models, seeds=seeds, workers=0, progress=False)


def get_interpolation_errors(comparison):
    return [[run_record["interpolation_rmse"] for run_record in case.runs] for case in comparison]


def write_solver(
    project, task_options, sleep_seconds=0, crashes=False, shift=0, model_spec=LINEAR_MODEL_SPEC
):
    project.write_file(
        "solver.py",
        f"SLEEP_SECONDS, CRASHES, SHIFT = {sleep_seconds}, {crashes}, {shift}{SOLVER_SOURCE}",
    )
    project.write_file("a.approx.toml", TASK_SPEC + task_options + model_spec)


def pop_logged_pids(project):
    log = project.path / "calls.log"
    pids = log.read_text().split() if log.exists() else []
    log.unlink(missing_ok=True)
    return pids


def test_seeds_models_and_outputs_share_one_budget_and_reuse_cached_calls(tmp_path):
    solver, models = CountingSimulator(), [Polynomial(degree=degree) for degree in range(3)]
    task = Task(target=solver, budget=200, cache=tmp_path / "runs.csv", **REGIONS)
    first = run_comparison(task, models, seeds=8)
    assert (solver.pop_call_count(), len(first.cases), first.cases[0].horizon) == (200, 9, None)
    expected_errors = get_interpolation_errors(first)
    assert get_interpolation_errors(run_comparison(task, models, seeds=8)) == expected_errors
    assert solver.pop_call_count() <= 5
    uncached = run_comparison(task.replace(cache=None), models, seeds=8)
    assert get_interpolation_errors(uncached) == expected_errors
    solver.pop_call_count()
    run_comparison(task.replace(budget=300))
    assert 100 < solver.pop_call_count() <= 105
    table_task = Task(data=task.cache, inputs=["a", "b"], target=["p", "r"])
    assert run_comparison(table_task).case(output="p").interpolation_rmse < 1e-12


@pytest.mark.parametrize("key", ["budget", "samples"])
def test_a_sweep_makes_only_the_calls_of_its_largest_value(key):
    solver = CountingSimulator(lambda a, b: a * b)
    comparison = run_comparison(
        [Task(target=solver, **{"budget": 80, key: n}, **REGIONS) for n in (20, 40, 80)]
    )
    assert solver.pop_call_count() == 80
    assert [case.task_settings["samples"] for case in comparison] == (
        [13, 26, 51] if key == "budget" else [20, 40, 51]
    )


@pytest.mark.parametrize("task_options", [{"samples": 100}, {"samples": 100, "budget": 300}])
def test_fit_evaluates_only_training_points(task_options):
    solver = CountingSimulator(lambda a, b: a * b)
    fitted = fit(Task(target=solver, **task_options, **REGIONS), "poly")
    assert fitted.predict([[2, 3]]) == pytest.approx([6])
    assert 100 <= solver.pop_call_count() <= 103


@pytest.mark.parametrize("takes_arrays", [False, True])
def test_a_slow_simulator_aborts_early_with_an_error_that_names_the_options(takes_arrays):
    def run_slow_simulator(a, b):
        a = a if takes_arrays else float(a)
        time.sleep(0.05 * np.size(a))
        return a

    solver = CountingSimulator(run_slow_simulator)
    with pytest.raises(
        SpecError, match=r"24,244 calls .* minutes.*`budget`.*`cache`.*`max_minutes`"
    ):
        run_comparison(Task(target=solver, samples=100, **REGIONS), seeds=5)
    assert solver.pop_call_count() < 40 or not takes_arrays


@pytest.mark.no_workers
def test_a_baseline_task_ignores_max_minutes_and_plan_makes_no_calls(project):
    task_options = "samples = 10\ntest_samples = 5\nhorizon = false\n"
    baseline_flag = "--approx-baseline=base.json"
    write_solver(
        project,
        task_options + "parallel = true\n",
        model_spec=LINEAR_MODEL_SPEC + "[[gate]]\nseeds = 6",
    )
    project.run_cli("plan").stdout.fnmatch_lines(["wing * 1 * 0 * 5 * 75 * 6 * 90"])
    assert pop_logged_pids(project) == []
    project.run_pytest(baseline_flag, "--approx-update")
    assert len(pop_logged_pids(project)) == 90
    write_solver(
        project,
        task_options + "parallel = true\nmax_minutes = 1e-6",
        model_spec=LINEAR_MODEL_SPEC + "[[gate]]\nseeds = 6",
    )
    assert project.run_pytest().ret == pytest.ExitCode.USAGE_ERROR
    project.run_pytest(baseline_flag).assert_outcomes(passed=1)
    write_solver(
        project,
        task_options + "max_minutes = 1e-6\nparallel = true",
        model_spec=LINEAR_MODEL_SPEC.replace(".p]", ".new]") + LINEAR_MODEL_SPEC,
    )
    project.run_pytest(baseline_flag).stdout.fnmatch_lines(
        ["*/new/sklearn: has no entry in the baseline"]
    )


@pytest.mark.parametrize(
    "changed_target",
    [lambda a, b: a * b * 1.001, lambda a, b: {"x": a, "y": b}, lambda a, b: 1 / 0],
)
def test_a_stale_cache_is_rejected_and_not_modified(tmp_path, changed_target):
    task = Task(target=lambda a, b: a * b, budget=30, cache=tmp_path / "runs.csv", **REGIONS)
    run_comparison(task)
    before = task.cache.read_bytes()
    with pytest.raises(SpecError, match="(?s)runs.csv is stale: at a = .* delete the file"):
        run_comparison(task.replace(target=changed_target, budget=40))
    assert task.cache.read_bytes() == before


def test_a_noisy_simulator_is_verified_to_within_its_noise(tmp_path):
    rng = np.random.default_rng(0)
    task = Task(
        target=lambda a, b: rng.normal(a, 0.01), budget=30, cache=tmp_path / "r.csv", **REGIONS
    )
    first, second = run_comparison(task), run_comparison(task)
    assert get_interpolation_errors(second) == get_interpolation_errors(first)
    assert "The simulator is noisy" in second.to_markdown()
    with pytest.raises(SpecError, match="a difference that exceeds its noise"):
        run_comparison(task.replace(target=lambda a, b: rng.normal(a + 0.5, 0.01)))
    seeded = CountingSimulator(lambda a, b: np.random.normal(a))
    for _ in range(2):
        run_comparison(task.replace(target=seeded, cache=tmp_path / "seeded.csv"))
    assert seeded.pop_call_count() == 34


def test_points_remain_distinct_in_a_narrow_region_far_from_zero(tmp_path):
    solver = CountingSimulator(lambda a, b: a - 1.7e12)
    train = {"a": (1.7e12, 1.7e12 + 10), "b": (1e9, 1e9 + 1e-2)}
    task = Task(target=solver, train=train, budget=200, cache=tmp_path / "runs.csv")
    assert run_comparison(task).case().interpolation_rmse < 1e-3
    assert solver.pop_call_count() == 200


def test_a_file_that_is_not_a_cache_is_not_modified(tmp_path):
    (path := tmp_path / "mine.csv").write_text("a,b,value\n1,2,3")
    solver = CountingSimulator()
    with pytest.raises(SpecError, match="is not a cache"):
        run_comparison(Task(target=solver, budget=30, cache=path, **REGIONS))
    assert (path.read_text(), solver.pop_call_count()) == ("a,b,value\n1,2,3", 0)


@pytest.mark.no_workers
def test_a_kill_loses_only_the_call_in_flight_and_two_runs_share_the_file(project):
    write_solver(project, 'budget = 40\ncache = "runs.csv"', sleep_seconds=0.03)
    process, cache = project.start_pytest(), project.path / "runs.csv"
    project.wait_until(lambda: cache.exists() and cache.read_text().count("\n") > 8)
    process.kill()
    process.communicate()
    assert len(pop_logged_pids(project)) - (cache.read_text().count("\n") - 1) <= 1
    with cache.open("a") as file:
        file.write("0.123,1.")
    processes = [project.start_pytest() for _ in range(2)]
    assert [process.communicate() and process.returncode for process in processes] == [0, 0]
    assert [line.count(",") for line in cache.read_text().splitlines()] == [4] * 41


def test_workers_make_the_calls_give_the_same_errors_and_survive_a_crash(project):
    write_solver(project, "budget = 30")
    project.run_pytest("--approx-out=serial", "--approx-workers=0")
    pop_logged_pids(project)
    write_solver(project, "budget = 30\nparallel = true", sleep_seconds=0.05)
    project.run_pytest("--approx-out=out", "--approx-workers=2")
    assert project.read_rmses() == project.read_rmses("serial")
    assert len(set(pop_logged_pids(project))) == 2
    write_solver(project, "budget = 20\nparallel = true", crashes=True)
    assert "the worker process crashed" in " ".join(project.run_pytest().stdout.str().split())


@pytest.mark.parametrize("task_options", [{"samples": 200, "test_samples": 50}, {"budget": 200}])
@pytest.mark.parametrize(
    "failure", [lambda: math.nan, lambda: math.sqrt(-1), lambda: next(iter(())), sys.exit]
)
def test_a_few_failures_are_excluded_and_reported_with_their_location(task_options, failure):
    task = Task(target=lambda a, b: failure() if b > 1.9 else a * b, **task_options, **REGIONS)
    case = run_comparison(task).case()
    assert case.interpolation_rmse < 1e-12
    assert "Calls that failed, and are left out: " in case.description
    assert "with b in [1.9" in case.description


def test_failures_are_cached_and_many_or_all_fail_the_case(tmp_path):
    def run_solver(a, b, limit=1.9):
        if b > limit:
            raise RuntimeError("no convergence")
        return a

    solver = CountingSimulator(run_solver)
    task = Task(target=solver, budget=60, cache=tmp_path / "runs.csv", **REGIONS)
    for _ in range(2):
        run_comparison(task)
    assert solver.pop_call_count() == 65
    assert "failed" not in run_comparison(task.replace(target=lambda a, b: a)).case().description
    for limit, message in (
        (1.4, r"\d+ of 48 calls in train failed"),
        (0, "(?s)all failed.*in run_solver"),
    ):
        with pytest.warns(UserWarning, match=message):
            run_comparison(
                task.replace(target=lambda a, b, limit=limit: run_solver(a, b, limit), cache=None)
            )


WING_TASK = Task(target={"lift": "a*b", "drag": "50*a^2"}, samples=60, test_samples=50, **REGIONS)


@pytest.mark.parametrize(
    ("model", "fit_count"), [(Ridge(), 1), (SVR(), 2), ("poly", 2), (Mlp(steps=9), 1)]
)
def test_a_multi_output_model_is_fitted_once_and_others_once_per_output(model, fit_count):
    fitted = fit(WING_TASK, model)
    assert (fitted.outputs, fitted.predict([[0.5, 1]] * 3).shape) == (("lift", "drag"), (3, 2))
    assert len(fitted.native) == 2 if fit_count == 2 else not isinstance(fitted.native, list)


def test_a_custom_network_is_built_for_all_outputs_or_per_output():
    from torch import nn

    for build, parameter_count in (
        (lambda n, outputs: nn.Linear(n, outputs), 6),
        (lambda n: nn.Linear(n, 1), 3),
    ):
        comparison = run_comparison(WING_TASK, Custom(backend="torch", build=build, steps=9))
        assert comparison.cases[0].parameters == parameter_count


def test_each_output_has_its_own_metrics_table_and_figures(tmp_path):
    comparison = run_comparison(WING_TASK.replace(name="wing"), [Polynomial(degree=1), "poly"])
    multi_output = comparison.case(model="*1)")
    single_output = run_comparison(WING_TASK.replace(target="50*a^2"), Polynomial(degree=1))
    for metric in ("interpolation_rmse", "extrapolation_nrmse", "horizon"):
        assert getattr(multi_output.output("drag"), metric) == pytest.approx(
            getattr(single_output.case(), metric)
        )
    with pytest.raises(AttributeError, match="each output has its own"):
        _ = multi_output.interpolation_rmse
    comparison.save(tmp_path)
    assert {path.name[:9] for path in tmp_path.glob("figures/wing*")} == {"wing-lift", "wing-drag"}


@pytest.mark.no_workers
def test_each_output_has_its_own_gate_entry_and_limits(project):
    gate = '[[gate]]\noutput = "lift"\nat_most = { interpolation_rmse = 0.5 }\n'
    write_solver(project, "budget = 30", model_spec=LINEAR_MODEL_SPEC + gate)
    project.run_pytest("--approx-baseline=base.json", "--approx-update").assert_outcomes(passed=1)
    assert list(project.read_json("base.json")["baseline"]) == [
        "wing[drag]/p/sklearn",
        "wing[lift]/p/sklearn",
    ]
    write_solver(project, "budget = 30", shift=10, model_spec=LINEAR_MODEL_SPEC + gate)
    result = project.run_pytest("--approx-baseline=base.json")
    result.stdout.fnmatch_lines(["wing[[]drag]/p/sklearn: the task's definition changed*"])
    assert "wing[lift]/p/sklearn:" not in result.stdout.str()
    write_solver(
        project, "budget = 30", model_spec=LINEAR_MODEL_SPEC + gate.replace("lift", "lfit")
    )
    project.run_pytest().assert_outcomes(failed=1)


def test_log_inputs_are_log_uniform_and_only_builtin_models_transform_them(tmp_path):
    task = Task(
        target="log10(x)^2 + y", train={"x": (1e-6, 1e-2), "y": (0, 1)}, log="x", samples=100
    )
    training_inputs = []
    fit(task, Custom(train=lambda x, y, seed: training_inputs.append(x) or (lambda z: z[:, 0])))
    assert np.histogram(training_inputs[0][:, 0], 10.0 ** np.arange(-6, -1))[0].min() > 15
    comparison = run_comparison(task, ["gp", "poly"])
    assert max(case.interpolation_nrmse for case in comparison) < 1e-3
    assert comparison.case(model="poly").horizon == 10
    assert parse_formula(comparison.case(model="poly").formula)(
        {"x": 1e-3, "y": 1}
    ) == pytest.approx(10)
    assert run_comparison(task.replace(target="x^2 + y/1e4")).case().interpolation_nrmse < 1e-9
    assert comparison.plot_fits().axes[0].get_xlabel() == "log10(x)"
    assert 1e-6 < float(comparison.predictions_csv().splitlines()[1].split(",")[2]) < 1e-2


@pytest.mark.parametrize(
    ("task_options", "message"),
    [
        ({"budget": 50, "sampling": "grid"}, "sampling: cannot be a grid"),
        ({"log": "a"}, "train: must be above zero"),
        ({"log": "c"}, "log: 'c' is not an input"),
        ({"cache": "runs.csv"}, "cache: applies only to a Python target"),
    ],
)
def test_incompatible_options_are_rejected(task_options, message):
    with pytest.raises(SpecError, match=message):
        WING_TASK.replace(**task_options)


def test_boosting_fits_both_outputs_of_the_energy_table(checkout):
    if not (path := checkout.parent / "shared/data/energy.xlsx").exists():
        pytest.skip(f"the energy data is not at {path}")
    task = Task(data=path, inputs=[f"X{n}" for n in range(1, 9)], target=["Y1", "Y2"])
    comparison = run_comparison(task, "boosting")
    assert [case.interpolation_nrmse < 0.2 for case in comparison] == [True, True]


def test_a_fit_is_not_trusted_where_the_simulator_failed():
    def run_solver(a, b):
        return math.nan if math.hypot(a - 0.5, b - 1.5) < 0.25 else a * b

    fitted = fit(Task(target=run_solver, budget=150, log="b", **REGIONS), "poly")
    assert fitted.trusted([[0.5, 1.5], [0.1, 1.1], [0.9, 1.9]]).tolist() == [False, True, True]

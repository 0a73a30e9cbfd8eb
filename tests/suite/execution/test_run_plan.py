"""`approxbench plan` predicts the fits, refits and simulator calls of the run that follows."""

import re

import pytest

pytestmark = pytest.mark.no_workers

# Logs each call of `fit_model`, and whether it is a refit for prediction intervals.
FIT_LOGGER = """
from approxbench.backends.models.polynomial import Polynomial
import inspect

fit = Polynomial.fit

def log_fit(self, request):
    if self.degree == "auto":  # a reference model of the intervals, and no case's
        return fit(self, request)
    is_refit = any("calibration_residuals" in frame.filename for frame in inspect.stack(0))
    with open("events.log", "a") as log:
        print("refits" if is_refit else "fits", file=log)
    return fit(self, request)

Polynomial.fit = log_fit
"""
SOLVER = """
import math

def solve(x):
    value = math.sin(x)
    with open("events.log", "a") as log:
        print("calls", file=log)
    return value
"""
FORMULA_TASK = '[task.t]\ntarget = "sin(x)"\ntrain = [0, 1]\nsamples = 40\n'
SOLVER_TASK = '[task.s]\ntarget = "solver:solve"\ntrain = [0, 1]\n'
MODEL = '[model.p]\nkind = "polynomial"\nsweep.degree = [1, 2]\n'
GATE = "[[gate]]\nseeds = 7\ntolerance = { fit_seconds = false }\n"


def read_plan(project, *options):
    result = project.run_cli("plan", *options)
    assert result.ret == 0
    output = result.stdout.str().replace(",", "")
    fit_count, call_count = re.search(r"(?m)^total +\d+ +\d+ +(\d+) +(\d+)", output).groups()
    check_count = sum(map(int, re.findall(r"checks add (\d+)", output)))
    refit_count = sum(map(int, re.findall(r"(\d+) refits", output)))
    return {"fits": int(fit_count), "refits": refit_count, "calls": int(call_count) + check_count}


def run_and_check_plan(project, *options):
    """Return the run's counts, after asserting that they are the plan's."""
    log = project.path / "events.log"
    log.write_text("")
    planned = read_plan(project, *options)
    assert log.read_text() == ""
    assert project.run_cli("run", "--no-plots", *options).ret == 0
    actual = {event: log.read_text().split().count(event) for event in planned}
    assert actual == planned
    return actual


@pytest.fixture
def write_spec(project):
    project.write_file("conftest.py", FIT_LOGGER)
    project.write_file("solver.py", SOLVER)
    return lambda text, name="a": project.write_file(f"{name}.approx.toml", text)


def test_a_gated_run_fits_the_baselines_seeds(project, write_spec):
    write_spec(FORMULA_TASK + MODEL + GATE)
    assert run_and_check_plan(project)["fits"] == 10
    assert run_and_check_plan(project, "--baseline=b.json", "--update", "--seeds=9")["fits"] == 18
    assert run_and_check_plan(project, "--baseline=b.json", "--seeds=2")["fits"] == 14


def test_a_resumed_run_fits_only_seeds_without_a_checkpoint(project, write_spec):
    write_spec(FORMULA_TASK + MODEL + GATE)
    run_and_check_plan(project, "--seeds=3")
    assert run_and_check_plan(project, "--resume")["fits"] == 4
    assert run_and_check_plan(project, "--resume")["fits"] == 0
    for path in (project.path / "approx-report/views").iterdir():
        path.unlink()
    assert run_and_check_plan(project, "--resume")["fits"] == 2
    assert run_and_check_plan(project, "--resume", "--baseline=b.json", "--update")["fits"] == 14


def test_a_cached_simulator_is_called_for_checks_and_new_points(project, write_spec):
    write_spec(SOLVER_TASK + 'budget = 30\ncache = "calls.csv"\n' + MODEL)
    assert [run_and_check_plan(project)["calls"] for _ in range(2)] == [30, 4]
    write_spec(SOLVER_TASK + 'sweep.budget = [30, 50]\ncache = "calls.csv"\n' + MODEL)
    assert run_and_check_plan(project)["calls"] == 24


@pytest.mark.parametrize("extra_toml", ["", "parallel = true\n", 'cache = "calls.csv"\n'])
def test_a_simulator_without_a_budget_is_called_for_each_seed(project, write_spec, extra_toml):
    sizes = "sweep.samples = [10, 20]\ntest_samples = 10\nextrapolate = [1, 2]\n"
    write_spec(SOLVER_TASK + sizes + extra_toml + MODEL + GATE)
    assert run_and_check_plan(project, "--seeds=2")["calls"] > 0
    assert run_and_check_plan(project, "--baseline=b.json", "--update")["calls"] > 0


def test_prediction_intervals_add_refits(project, write_spec):
    write_spec(FORMULA_TASK + "interval = 0.9\n" + MODEL)
    assert run_and_check_plan(project, "--seeds=2") == {"fits": 4, "refits": 52, "calls": 0}


def test_a_model_that_is_fitted_per_output_is_refitted_per_output(project, write_spec):
    task = FORMULA_TASK.replace('"sin(x)"', '{ u = "x", v = "x^2" }')
    write_spec(task + "interval = 0.9\n" + MODEL)
    planned = read_plan(project, "--seeds=1")
    project.run_cli("run", "--no-plots", "--seeds=1")
    assert (project.path / "events.log").read_text().count("refits") == planned["refits"] == 52


def test_refits_are_counted_for_each_seeds_split(project, write_spec):
    levels = [1] * 19 + [2] * 20 + [3]  # a split without the rare level has fewer edge folds
    rows = "".join(f"{i * 7 % 40},{level},{i % 5}\n" for i, level in enumerate(levels))
    project.write_file("d.csv", "a,k,y\n" + rows)
    task = '[task.t]\ndata = "d.csv"\ntarget = "y"\ninputs = ["a", "k"]\ninterval = 0.9\n'
    write_spec(task + MODEL)
    counts = run_and_check_plan(project, "--seeds=10")
    assert counts["refits"] % counts["fits"]


def test_a_directory_stands_for_the_specs_below_it(project, write_spec):
    write_spec(FORMULA_TASK + MODEL, "specs/nested/a")
    write_spec(FORMULA_TASK.replace("task.t", "task.u") + MODEL, "specs/.hidden/b")
    assert run_and_check_plan(project, "specs")["fits"] == 10


def test_a_case_that_two_specs_share_is_fitted_once(project, write_spec):
    write_spec("seeds = 3\n" + FORMULA_TASK + MODEL)
    write_spec("seeds = 4\n" + FORMULA_TASK + MODEL, "b")
    assert run_and_check_plan(project)["fits"] == 8


def test_two_definitions_of_one_task_are_rejected_as_a_run_rejects_them(project, write_spec):
    write_spec(FORMULA_TASK + MODEL)
    write_spec(FORMULA_TASK.replace("sin", "cos") + MODEL, "b")
    for command in ("plan", "run"):
        result = project.run_cli(command)
        assert result.ret == 2
        output = result.stdout.str() + result.stderr.str()
        assert "b.approx.toml: task.t: a different task" in output


def test_a_task_name_with_a_slash_is_not_confused_with_its_prefix(project, write_spec):
    def write_task(name, target, extra_toml=""):
        task = f'[task."{name}"]\ntarget = "{target}"\ntrain = [0, 1]\n'
        write_spec(task + "samples = 20\ntest_samples = 10\n" + extra_toml + MODEL + GATE)

    # The runtime limit stops a simulator only if the baseline does not hold its task.
    write_task("1/(1 + x^2)", "solver:solve")
    project.run_pytest("--approx-baseline=b.json", "--approx-update").assert_outcomes(passed=2)
    write_task("1/(1 + x^2)", "solver:solve", "max_minutes = 1e-9\n")
    project.run_pytest("--approx-baseline=b.json").assert_outcomes(passed=2)
    write_task("1/(2 + x^2)", "solver:solve", "max_minutes = 1e-9\n")
    assert project.run_pytest("--approx-baseline=b.json").ret == pytest.ExitCode.USAGE_ERROR

"""Undecided metrics, changed tasks, missing metrics and a stable root directory."""

from pathlib import Path

import numpy as np
import pytest

from approxbench.results.gate.baseline import BaselineEntry
from approxbench.results.gate.comparison import compare_entries
from approxbench.results.gate.extra_seeds import estimate_change
from approxbench.results.gate.summary import GateSummary, append_to_step_summary
from approxbench.results.report.csv_files import format_runs_csv

pytestmark = pytest.mark.no_workers

BASELINE_OPTION = "--approx-baseline=base.json"
# The error of each seed is the exponential of an expression in the file `errors`.
SCRIPTED_TEST_SOURCE = """
import os
from pathlib import Path
import numpy as np
from approxbench import Custom, Task

def train(x, y, seed):
    with open("fits.log", "a") as log:
        print(0, seed, 0, file=log)
    names = {"seed": seed, "np": np, "sign": (-1) ** seed}
    error = np.exp(eval(Path("errors").read_text(), names))
    return lambda z: z[:, 0] + error

def test_it(approx_fit):
    task = Task(name="t", target="x", train=(0, 1), samples=9, horizon=False)
    approx_fit(task, Custom(train=train))
"""


def run_scripted_gate(project, old_log_error, new_log_error):
    project.write_file("test_it.py", SCRIPTED_TEST_SOURCE)
    project.write_file("errors", old_log_error)
    project.run_pytest(BASELINE_OPTION, "--approx-update").assert_outcomes(passed=1)
    project.pop_fit_log()
    project.write_file("errors", new_log_error)
    return project.run_pytest(BASELINE_OPTION, "--approx-out=out")


def test_more_seeds_confirm_a_noisy_regression(project):
    result = run_scripted_gate(project, "0", "0.25 + 0.4 * sign")
    result.stdout.fnmatch_lines(["*got worse: * over 80 seeds", "Evidence: 80 seeds confirm it."])
    assert project.run_cli("compare", "base.json", "out").ret == 1


def test_more_seeds_pass_a_change_caused_by_random_variation(project):
    run_scripted_gate(project, "0", "0.2 * (seed < 20) + 0.4 * sign").assert_outcomes(passed=1)
    assert len(project.pop_fit_log()) == 80


def test_noisy_baseline_fails_as_undecided_and_suggests_a_seed_count(project):
    result = run_scripted_gate(project, "0.6 * sign", "0.3")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([
        "*interpolation_rmse is undecided: *, ratio 1.35x*",
        "*baseline's 20 seeds. To decide, raise `seeds` in the case's gate to about 80,*",
        "approxbench gate: undecided*",
    ])  # fmt: skip
    # More seeds would not help, so only two extra fits run, to check determinism.
    assert len(project.pop_fit_log()) == 22
    assert project.run_cli("compare", "base.json", "out").ret == 3


def test_an_unchanged_model_that_ignores_its_seed_is_not_undecided(project):
    jitter = "0.3 + np.random.default_rng().normal(0, 1e-3)"
    run_scripted_gate(project, "0.6 * sign", jitter).assert_outcomes(passed=1)
    assert project.run_cli("compare", "base.json", "out").ret == 0
    project.write_file("test_it.py", SCRIPTED_TEST_SOURCE.replace("+ error", "+ 1.001 * error"))
    project.run_pytest(BASELINE_OPTION).stdout.fnmatch_lines(["*is undecided*"])


def test_unchanged_code_on_another_cpu_is_not_undecided(record):
    def get_outcome(**changes):
        errors = np.exp(0.6 * (-1) ** np.arange(20))
        old = record(interpolation_rmse=errors, code_fingerprint=["a"] * 20)
        series = {"code_fingerprint": "a", "interpolation_rmse": 1.35} | changes
        new = record(**{key: [value] * 20 for key, value in series.items()})
        old_entry, new_entry = BaselineEntry.from_case(old, {}), BaselineEntry.from_case(new, {})
        return compare_entries("", old_entry, new_entry, 1).metric_comparisons[0].outcome

    assert get_outcome(cpu="B") == "unchanged"
    assert get_outcome() == get_outcome(cpu="B", code_fingerprint="b") == "undecided"


def test_the_estimate_from_extra_seeds_is_unbiased_and_its_error_is_calibrated():
    rng = np.random.default_rng(0)
    z_scores = []
    for _ in range(2000):
        shared = rng.normal(0, 1, 80)
        old, new = (shared + rng.normal(0, sigma, 80) for sigma in (0.3, 0.8))
        change = estimate_change(old[:20], new + 0.5)
        z_scores.append((change.mean - 0.5) / change.standard_error)
    assert (np.mean(z_scores), np.std(z_scores)) == pytest.approx((0, 1), abs=0.1)


def test_a_changed_task_and_a_worse_model_are_both_reported_and_shown_by_an_update(project):
    project.write_spec(a={"offset": 1})
    project.run_pytest(BASELINE_OPTION, "--approx-update")
    task = '[task.ramp]\ntarget = "2*x + 1"\ntrain = [0, 1]\nextrapolate = [1, 2]\nnoise = 0.1\n'
    project.write_spec(task=task + "samples = 101\n", a={"offset": 1.42})
    task_message = "*definition changed (samples: 100 -> 101)"
    project.run_pytest(BASELINE_OPTION).stdout.fnmatch_lines(
        [task_message, "*interpolation_rmse got worse*1.42x*"]
    )
    update_result = project.run_pytest(BASELINE_OPTION, "--approx-update")
    update_result.stdout.fnmatch_lines(["*interpolation_rmse * worse *1.42x*", task_message])


def test_baseline_metric_missing_from_the_run_fails(project):
    project.write_file(
        "conftest.py",
        """
        from approxbench.results.metrics.registry import register_metric
        from approxbench.results.metrics.metric import Metric
        register_metric(Metric(
            "custom", "custom", "target", "", lambda fit: fit.train.max_error, tolerance=0.1
        ))
        """,
    )
    project.write_spec(a={}, tail="[[gate]]\nseeds = 5")
    project.run_pytest(BASELINE_OPTION, "--approx-update")
    project.run_pytest(BASELINE_OPTION).assert_outcomes(passed=1)
    message = "ramp/a/python: the baseline holds custom, but this run has no value for it"
    project.run_pytest(BASELINE_OPTION, "--approx-workers=1").stdout.fnmatch_lines([message])
    Path("conftest.py").unlink()
    project.run_pytest(BASELINE_OPTION).stdout.fnmatch_lines([message])


def test_precision_floor_depends_on_dtype_and_precision_loss_fails(project):
    def run_predictor(expression, *arguments):
        project.write_file("test_it.py", f"""
            import numpy as np
            from approxbench import Gate, Pretrained, Task
            def predict(x):
                a, b = x.T.astype(np.float32)
                return {expression}
            def test_it(approx_fit):
                task = Task(name="t", target="a + b + 10", train=(0, 1))
                approx_fit(task, Pretrained(predict), gate=Gate(seeds=5))
        """)  # fmt: skip
        return project.run_pytest(BASELINE_OPTION, *arguments).ret

    assert run_predictor("(a + b + 10).astype(float)", "--approx-update") == 0
    assert [run_predictor("10 + a + b"), run_predictor("10 + a + 1.001 * b")] == [0, 1]
    assert run_predictor("x.sum(axis=1) + 10", "--approx-update") == 0
    assert run_predictor("a + b + 10") == 1


@pytest.fixture
def nested_project(project, monkeypatch):
    for name in "ab":
        project.write_spec(name=f"project/{name}", tail="[[gate]]\nseeds = 5", **{name: {}})
    Path("quick.py").rename("project/quick.py")
    Path("shared").mkdir()
    monkeypatch.chdir("project")
    return project


@pytest.mark.parametrize("marker", ["pyproject.toml", None])
def test_space_separated_option_value_does_not_change_rootdir(nested_project, marker):
    if marker:
        Path(marker).write_text('[tool.pytest]\naddopts = ["--approx-out=configured"]')
    baseline = "--approx-baseline", "../shared/b.json"
    assert nested_project.run_pytest(*baseline, "--approx-update").ret == 0
    result = nested_project.run_pytest(*baseline, "--ignore=b.approx.toml", "--approx-prune")
    result.stdout.fnmatch_lines([f"rootdir: {Path.cwd()}", "*Not run: 1 case(s) of b.approx.toml*"])
    assert (result.ret, len(nested_project.read_json("shared/b.json")["baseline"])) == (0, 2)
    assert not marker or Path("configured/gate.md").exists()


def test_prune_keeps_an_entry_whose_file_exists_under_another_root(nested_project, monkeypatch):
    nested_project.run_pytest("--approx-baseline=../shared/b.json", "--approx-update")
    monkeypatch.chdir("..")
    options = "--approx-baseline=shared/b.json", "--approx-prune", "project/a.approx.toml"
    assert nested_project.run_pytest(*options).ret == 0
    assert len(nested_project.read_json("shared/b.json")["baseline"]) == 2
    Path("project/b.approx.toml").unlink()
    nested_project.run_pytest(*options)
    assert list(nested_project.read_json("shared/b.json")["baseline"]) == ["ramp/a/python"]


def test_ids_are_relative_to_a_hidden_configuration_file(project, monkeypatch):
    project.write_file("project/.pytest.toml", '[pytest]\npython_files = ["check_*.py"]')
    project.write_file(
        "project/tests/check_a.py", "def test_a(approx_fit): approx_fit('line', 'knn')"
    )
    monkeypatch.chdir("project")
    for _ in range(2):
        project.run_pytest("--approx-out", "../report").assert_outcomes(passed=1)
        assert list(project.read_cases("report")) == ["tests/check_a.py::test_a::line/knn/sklearn"]


@pytest.mark.parametrize("problem_length", [0, 100_000])
def test_the_step_summary_stays_under_githubs_limit(record, tmp_path, monkeypatch, problem_length):
    entry = BaselineEntry.from_case(record(interpolation_rmse=[1.0] * 5), {})
    comparisons = [
        compare_entries(name, entry, entry, 1) for name in ["x" * 9000, *map(str, range(150))]
    ]
    if problem_length:
        for comparison in comparisons[:20]:
            comparison.problems.append("y" * problem_length)
    path = tmp_path / "summary.md"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path))
    for _ in range(2):
        append_to_step_summary(GateSummary(comparisons).build_blocks())
    assert path.stat().st_size <= 2**20
    assert ("The rest is left out" in path.read_text()) == bool(problem_length)


def test_csv_escapes_spreadsheet_formulas_after_semicolons(record):
    line = format_runs_csv([record("x;=1+1;", interpolation_rmse=[1.0])]).splitlines()[1]
    assert "x;'=1+1;" in line
    assert not any(cell.startswith("=") for cell in line.split(";"))


@pytest.mark.parametrize(("later_seconds", "outcome"), [(1.0, "unchanged"), (1.5, "worse")])
def test_slowdown_of_unchanged_code_must_persist_on_extra_seeds(record, later_seconds, outcome):
    def make_entry(seconds):
        return BaselineEntry.from_case(
            record(interpolation_rmse=[1.0] * len(seconds), fit_seconds=seconds), {}
        )

    old, burst = make_entry([1.0] * 20), [1.5] * 20
    assert compare_entries("", old, make_entry(burst), 1).metric_comparisons[-1].needs_more_seeds
    extended = make_entry(burst + [later_seconds] * 60)
    assert compare_entries("", old, extended, 1).metric_comparisons[-1].outcome == outcome

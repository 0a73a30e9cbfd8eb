"""The simulator cache: no repeated calls, budget limits, and detection of stale results."""

import csv
import math
import os
import random
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

from approxbench import SpecError, Task, fit, run
from approxbench.suite.simulators.cache_format import CacheLayout

LINEAR_MODEL_SPEC = '[model.p]\nkind = "polynomial"\ndegree = 1\n'


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit_cached(function, budget=100, **task_options):
    task_options = {"train": (0, 1), "cache": "runs.csv", "holdout": 0} | task_options
    return fit(Task(target=function, budget=budget, **task_options), "knn")


def make_simulator(calls, offset=0.0, is_edited=lambda x, y: False):
    def run_simulator(x, y):
        calls.append(x)
        return math.sin(3 * x) + y + offset * is_edited(x, y)

    return run_simulator


def read_rows(path="runs.csv"):
    return list(csv.reader(Path(path).read_text().splitlines()))[1:]


@pytest.mark.parametrize(
    "is_edited", [lambda x, y: 0.4 < x < 0.5, lambda x, y: math.hypot(x - 0.3, y - 0.6) < 0.18]
)
def test_an_edit_to_a_tenth_of_the_domain_is_detected(is_edited):
    fit_cached(make_simulator([], 0.0, is_edited), budget=60)
    for _ in range(10):
        with pytest.raises(SpecError, match="is stale"):
            fit_cached(make_simulator([], 0.01, is_edited), budget=60)


def test_changed_code_with_equal_values_is_verified_once_and_a_counter_is_ignored():
    calls, call_counts = [], []
    for offset in (0.0, 0.0, 1.0, 1.0):
        fit_cached(make_simulator(calls, offset), budget=200)
        call_counts.append(len(calls) - sum(call_counts))
    assert call_counts == [
        200,
        4,
        pytest.approx(61, abs=1),
        4,
    ]  # 60 at random, and the two extremes


def test_checks_never_exceed_the_budget():
    fit_cached(make_simulator([]), budget=30)
    fit_cached(make_simulator(calls := [], 1.0), budget=50)
    assert len(calls) == 50
    changed_simulator = make_simulator(calls := [], 2.0)
    with pytest.raises(SpecError, match="all 20 calls are spent.*run again"):
        fit_cached(changed_simulator, budget=20, train=(2, 3))
    assert len(calls) == 20
    fit_cached(changed_simulator, budget=20, train=(2, 3))
    assert len(read_rows()) == 70


@pytest.mark.parametrize("error", [TypeError, IndexError, AttributeError])
def test_a_failing_call_is_not_repeated(error):
    def run_simulator(x, y):
        calls.append(x)
        if len(calls) == 1 or x > 0.8:
            raise error("no result in the log")
        return x

    calls = []
    fit_cached(run_simulator, cache=None)
    assert len(calls) == 100


def test_an_array_only_function_receives_arrays_from_its_second_call():
    def run_simulator(x):
        calls.append(x)
        return np.ones(len(x)) * x

    calls = []
    assert fit_cached(run_simulator, budget=30).predict([0.5]) == pytest.approx([0.5], abs=0.05)
    assert [type(x) for x in calls] == [float] + [np.ndarray] * 30


def test_each_kind_of_failure_is_retried_within_five_calls():
    def run_simulator(x, y):
        calls.append(x)
        if x > 0.85:
            raise RuntimeError(f"diverged at x = {x}")
        if y > 0.9 and Path("outage").exists():
            raise OSError("license unavailable")
        return x + y

    calls = []
    Path("outage").touch()
    fit_cached(run_simulator)
    fit_cached(run_simulator)
    assert len(calls) == 105
    Path("outage").unlink()
    fit_cached(run_simulator)
    recovered = {tuple(row[:2]) for row in read_rows() if row[2]}
    assert {tuple(row[:2]) for row in read_rows() if "license" in row[3]} < recovered


@pytest.mark.parametrize(
    "draw_value",
    [
        lambda rng, x: float(rng.poisson(1 + 3 * x)),
        lambda rng, x: x + x * rng.standard_t(3),
    ],
)
def test_an_unchanged_random_simulator_is_not_stale(draw_value):
    rng = np.random.default_rng(0)
    for _ in range(10):
        fit_cached(lambda x: draw_value(rng, x), budget=50)
    assert len(read_rows()) == 50


def test_a_mean_shift_of_four_standard_deviations_makes_the_cache_stale():
    def run_simulator(x):  # the fingerprint does not cover the file
        return rng.normal(x + float(Path("shift").read_text()), 0.1)

    rng = np.random.default_rng(0)
    Path("shift").write_text("0")
    fit_cached(run_simulator)
    Path("shift").write_text("0.4")
    for _ in range(5):
        with pytest.raises(SpecError, match="a difference that exceeds its noise"):
            fit_cached(run_simulator)


@pytest.mark.parametrize(
    "names", [["value"], ["=1+1", "x;=1+1;"], ["a\nb", "a b"], ["x", "failed_with"], ['é,"', " "]]
)
def test_output_names_round_trip_and_are_escaped_against_formula_injection(names):
    def run_simulator(x):
        calls.append(x)
        return {name: x + index for index, name in enumerate(names)}

    calls = []
    first, second = (fit_cached(run_simulator, budget=20) for _ in range(2))
    assert (len(calls), first.outputs, second.outputs) == (24, tuple(names), tuple(names))
    assert np.array_equal(first.predict([0.5]), second.predict([0.5]))
    header = Path("runs.csv").read_text().splitlines()[0]
    assert not any(text in header for text in (",=", ";="))


def resave_cache(digits=15, delimiter=",", encoding="utf-8"):
    lines = Path("runs.csv").read_text().splitlines()
    rows = [[cell and f"{float(cell):.{digits}G}" for cell in row] for row in read_rows()]
    text = "\r\n".join([lines[0], *map(",".join, sorted(rows)), ",,,", ""]).replace(",", delimiter)
    Path("runs.csv").write_bytes(
        (text.replace(".", ",") if delimiter == ";" else text).encode(encoding)
    )


@pytest.mark.parametrize(
    "options", [(15, ",", "utf-8-sig"), (10, ";", "cp1252"), (6, "\t", "utf-16")], ids=str
)
def test_a_cache_that_a_spreadsheet_saved_is_used_and_extended(options):
    run_simulator = make_simulator(calls := [])
    fit_cached(run_simulator)
    resave_cache(*options)
    fit_cached(run_simulator, budget=120)
    assert (len(calls), len([row for row in read_rows() if row[0]])) == (124, 120)


def test_a_coarsely_rounded_cache_is_rejected_before_any_call():
    fit_cached(make_simulator([]))
    resave_cache(digits=2)
    with pytest.raises(SpecError, match="too few digits"):
        fit_cached(make_simulator(calls := []))
    assert calls == []


@pytest.mark.parametrize(
    "modify_file",
    [resave_cache, lambda: os.truncate("runs.csv", 333), lambda: os.unlink("runs.csv")],
)
def test_a_file_that_changes_during_a_run_loses_no_row(modify_file):
    def run_simulator(x, y):
        calls.append(x)
        if len(calls) == 40:
            modify_file()
        return x + y

    calls = []
    fit_cached(run_simulator)
    rows = [row for row in read_rows() if row[0]]
    assert len(rows) == len(calls) == 100
    assert all(float(x) + float(y) == pytest.approx(float(z)) for x, y, z, _ in rows)


@pytest.mark.parametrize("size", [0, 3, 20, 21, 22, 23, 40, 43, 70, 333, -1, -2, -3])
def test_a_truncation_during_a_write_does_not_merge_lines(size, monkeypatch):
    def truncate_and_format(layout, rows, *, with_header):
        if len(calls) == 40 and not with_header:
            os.truncate("runs.csv", size % os.path.getsize("runs.csv"))
        return format_rows(layout, rows, with_header=with_header)

    format_rows = CacheLayout.format_rows
    monkeypatch.setattr(CacheLayout, "format_rows", truncate_and_format)
    fit_cached(make_simulator(calls := []))
    rows = [[float(cell) for cell in row[:3]] for row in read_rows()]
    assert rows == [[x, y, math.sin(3 * x) + y] for x, y, _ in rows]
    assert sorted(row[0] for row in rows) == sorted(calls)


def test_a_binary_file_is_not_mistaken_for_a_truncated_cache():
    Path("runs.csv").write_bytes(content := b"\0\0\0\x18ftypmp42\0\0\n")
    with pytest.raises(SpecError, match="was not modified"):
        fit_cached(make_simulator([]))
    assert Path("runs.csv").read_bytes() == content


def test_chdir_in_a_simulator_does_not_affect_output_paths(tmp_path):
    def run_simulator(x):
        os.chdir("case")
        return x

    Path("case").mkdir()
    task = Task(target=run_simulator, train=(0, 1), budget=20, cache="runs.csv")
    run(task, "poly", seeds=1, workers=0, progress=False, out="report")
    assert (Path.cwd(), len(read_rows()), list(Path("case").iterdir())) == (tmp_path, 20, [])


WRITER_SCRIPT = """
import os, sys, time
from approxbench import Task
from approxbench.suite.simulators.simulation import SimulationRegistry

def run_simulator(x, y):
    with open(f"calls-{os.getpid()}.log", "a") as log:
        print(repr(x), file=log)
    time.sleep(0.002)
    return x + y

budget = int(sys.argv[1])
task = Task(target=run_simulator, train=(0, 1), budget=budget, cache="runs.csv", holdout=0)
import filelock, scipy.stats
print(flush=True)
sys.stdin.readline()
SimulationRegistry().get_simulation(task).draw_samples(0)
"""


def start_writers(budgets):
    """Return processes that have finished their imports and wait for `release_writer`."""
    Path("writer.py").write_text(WRITER_SCRIPT)
    processes = []
    for index, budget in enumerate(budgets):
        (directory := Path(f"tmp{index}").absolute()).mkdir(exist_ok=True)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        environment = os.environ | {"TMPDIR": str(directory)}
        command = [sys.executable, "writer.py", str(budget)]
        processes.append(subprocess.Popen(command, env=environment, **pipes))
    for process in processes:
        process.stdout.readline()
    return processes


def release_writer(process):
    process.stdin.close()
    process.stdout.close()


def read_calls(process):
    log = Path(f"calls-{process.pid}.log")
    return log.read_text().split() if log.exists() else []


def test_concurrent_runs_divide_the_calls_between_them():
    processes = start_writers([300, 300])
    for process in processes:
        release_writer(process)
    assert [process.wait() for process in processes] == [0, 0]
    assert len(read_rows()) == 300
    assert 300 <= sum(len(read_calls(process)) for process in processes) <= 304
    assert sorted(path.name for path in Path().glob("*runs*")) == [
        "runs.csv",
        "runs.csv.fingerprint",
    ]


@pytest.mark.parametrize("seed", range(2))
def test_writers_kills_and_truncations_lose_no_completed_row(seed):
    rng = random.Random(seed)
    main_writer, *killed_writers = start_writers([600, *rng.choices([400, 500, 600], k=3)])
    release_writer(main_writer)
    while not Path("runs.csv").exists():
        time.sleep(0.01)
    for writer in killed_writers:
        release_writer(writer)
        time.sleep(rng.uniform(0.02, 0.15))
        writer.kill()
        writer.wait()
        # Only a running writer can restore truncated rows, so it must not finish meanwhile.
        if main_writer.poll() is None:
            psutil.Process(main_writer.pid).suspend()
            if len(read_rows()) < 500:
                os.truncate("runs.csv", rng.randint(0, os.path.getsize("runs.csv")))
            psutil.Process(main_writer.pid).resume()
    assert main_writer.wait() == 0
    rows = read_rows()
    assert len(rows) == len({row[0] for row in rows}) == 600
    assert all(float(x) + float(y) == float(z) for x, y, z, _ in rows)
    assert {x for process in (main_writer, *killed_writers) for x in read_calls(process)} == {
        row[0] for row in rows
    }


LOGGING_SOLVER = """
import os
from pathlib import Path
def solve(x):
    with open(Path(__file__).with_name("calls.log"), "a") as log:
        print(x, file=log)
    return x if x < 0.9 else 1 / 0
"""


@pytest.mark.no_workers
@pytest.mark.parametrize("cache", ["", 'cache = "runs.csv"\n'])
def test_the_budget_is_shared_across_xdist_workers(project, cache):
    def count_calls(*arguments):
        project.run_pytest("-n", "2", "--dist=each", *arguments).assert_outcomes(passed=2)
        count = len((log := project.path / "calls.log").read_text().split())
        log.unlink()
        return count

    project.write_file("solver.py", LOGGING_SOLVER)
    task = '[task.t]\ntarget = "solver:solve"\ntrain = [0, 1]\nbudget = 40\n'
    project.write_file("a.approx.toml", task + cache + LINEAR_MODEL_SPEC)
    assert [count_calls(), count_calls()] == [40, 5 if cache else 40]
    project.write_file(
        "test_a.py",
        """
        from approxbench import Task
        from solver import solve
        TASK = Task(target=solve, train=(0, 1), budget=30)
        def test_a(approx_fit):
            approx_fit(TASK, "knn")
        """,
    )
    assert count_calls("test_a.py") == 30


HANGING_SOLVER = """
import subprocess, sys
def solve(x):
    if x > 0.9:
        command = [sys.executable, "-c", "import time; time.sleep(90)"]
        process = subprocess.Popen(command, start_new_session=IS_DETACHED)
        with open("pids", "a") as file:
            print(process.pid, file=file)
        BLOCKING_STATEMENT
    return x
"""


def assert_processes_terminated():
    pids = list(map(int, Path("pids").read_text().split()))
    assert pids
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            deadline = time.monotonic() + 10
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.02)


@pytest.mark.parametrize(
    ("task_options", "is_detached", "blocking_statement"),
    [
        ("budget = 10\nparallel = true", True, "process.wait()"),
        ("budget = 10", False, "sum(range(10**15))"),
        ("samples = 10\ntest_samples = 10\nhorizon = false", True, "process.wait()"),
    ],
)
def test_a_timeout_kills_a_hung_call_and_its_child_processes(
    project, task_options, is_detached, blocking_statement
):
    project.write_file(
        "solver.py",
        HANGING_SOLVER.replace("IS_DETACHED", str(is_detached)).replace(
            "BLOCKING_STATEMENT", blocking_statement
        ),
    )
    task = f'seeds = 1\n[task.t]\ntarget = "solver:solve"\ntrain = [0, 1]\n{task_options}\n'
    project.write_file("a.approx.toml", task + '[model.a]\nkind = "custom"\ntrain = "quick:line"')
    result = project.run_pytest("--approx-timeout=1")
    result.assert_outcomes(passed=1)
    assert "took longer than 1 s" in " ".join(result.stdout.str().split())
    assert_processes_terminated()


def test_a_timeout_interrupts_an_in_process_call_despite_a_retry_loop():
    def run_simulator(x):
        calls.append(x)
        while x > 0.9:
            with suppress(Exception):
                time.sleep(60)
        return x

    calls = []
    task = Task(target=run_simulator, train=(0, 1), budget=10)
    case = run(task, "poly", seeds=1, timeout=2, progress=False).case()
    assert (case.status, len(calls)) == ("ok", 10)
    assert "took longer than 2 s" in case.description


def test_each_task_of_one_simulator_has_its_own_budget():
    run_simulator = make_simulator(calls := [])
    tasks = [Task(target=run_simulator, train=(low, low + 1), budget=20) for low in (0, 1)]
    run(tasks, "knn", seeds=1, workers=0, progress=False)
    assert len(calls) == 40


def test_a_mutated_argument_does_not_mask_a_change_to_another_argument():
    def run_simulator(log, offset, x):
        log.append(x)
        return x + offset * (0.4 < x < 0.5)

    fit_cached(partial(run_simulator, [], 0.0), budget=60)
    for _ in range(5):
        with pytest.raises(SpecError, match="is stale"):
            fit_cached(partial(run_simulator, [], 0.1), budget=60)


def test_a_small_budget_verifies_its_own_points_only_once():
    fit_cached(make_simulator([]))
    run_simulator, call_counts = make_simulator(calls := [], 1.0), []
    for budget in (20, 30, 20, 30):
        fit_cached(run_simulator, budget)
        call_counts.append(len(calls) - sum(call_counts))
    assert call_counts == [20, 30, 4, 4]


@pytest.mark.no_workers
def test_a_new_process_makes_only_spot_checks_and_xdist_distinguishes_closures(project):
    project.write_file(
        "solver.py",
        """
        import time
        from pydantic import BaseModel
        class Settings(BaseModel):
            gain: float
        def make_solver(settings, start=time.time()):
            def solve(x):
                with open("calls.log", "a") as log:
                    print(time.time() - start, file=log)
                return settings.gain * x * x
            return solve
        flat, curved = make_solver(Settings(gain=0)), make_solver(Settings(gain=9))
        """,
    )
    task = '[task.{0}]\ntarget = "solver:{0}"\ntrain = [0, 1]\nbudget = 20\n'
    gate = "[[gate]]\nat_most = { train_rmse = 0.01 }"
    project.write_file(
        "a.approx.toml", task.format("flat") + task.format("curved") + LINEAR_MODEL_SPEC + gate
    )
    project.run_pytest("-n", "2").assert_outcomes(passed=1, failed=1)
    project.write_file(
        "a.approx.toml", task.format("curved") + 'cache = "runs.csv"\n' + LINEAR_MODEL_SPEC
    )
    Path("calls.log").unlink()
    for _ in range(2):
        project.run_pytest(cold_start=True)
    assert len(Path("calls.log").read_text().split()) == 24

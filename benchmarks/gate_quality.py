"""The gate's false positive and detection rates. Takes half an hour, and needs Linux.

Usage: gate_quality.py [errors | times]
"""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import numpy as np
from timing import print_table, time_python

from approxbench import Mlp, Task, run
from approxbench.results.gate.baseline import BaselineEntry
from approxbench.results.gate.comparison import compare_entries
from approxbench.results.metrics.registry import EXTRAPOLATION_RMSE, HORIZON, INTERPOLATION_RMSE
from approxbench.results.records import CaseRecord
from approxbench.results.run_record import RunRecord

SPEC = """
[use]
tasks = ["quartic"]
[model.net]
kind = "mlp"
hidden = [10]
steps = {small}
backends = ["sklearn", "torch"]
[model.longer]
kind = "mlp"
hidden = [10]
steps = {large}
backends = ["keras"]
"""
ERROR_METRICS = (INTERPOLATION_RMSE, EXTRAPOLATION_RMSE)
SUITE_CASE_COUNT, POOL_SEED_COUNT = 100, 200

rng = np.random.default_rng(0)


def scale_errors(record: RunRecord, factor: float) -> dict[str, float | None]:
    """Return the error metrics of `record` times `factor`, and its horizon unchanged."""
    errors = {metric.key: factor * record.get_metric_value(metric) for metric in ERROR_METRICS}
    return errors | {HORIZON.key: record.get_metric_value(HORIZON)}


def resample_case(case: CaseRecord, indices: np.ndarray, factors: object = 1) -> CaseRecord:
    """Return `case` with the runs at `indices` as seeds 0, 1, ..., scaled and without timings."""
    runs = [
        case.runs[index].model_copy(
            update={"seed": seed, "metrics": scale_errors(case.runs[index], factor)}
        )
        for seed, (index, factor) in enumerate(np.broadcast(indices, factors))
    ]
    return case.model_copy(update={"runs": runs})


def get_outcome(old: CaseRecord, new: CaseRecord) -> str:
    """Return the gate's outcome on these seeds alone, for code that is known to have changed."""
    comparison = compare_entries(
        old.id, BaselineEntry.from_case(old, {}), BaselineEntry.from_case(new, {}), SUITE_CASE_COUNT
    )
    if comparison.failed:
        return "worse"
    return "undecided" if comparison.filter_by_outcome("undecided") else "passed"


def summarize_outcomes(outcomes: list[str]) -> list[object]:
    """Return the number of `outcomes`, and the percentages that are worse and undecided."""
    fractions = (outcomes.count(outcome) / len(outcomes) for outcome in ("worse", "undecided"))
    return [len(outcomes), *(f"{fraction:.3%}" for fraction in fractions)]


def simulate_trials(
    cases: list[CaseRecord],
    trial_count: int,
    factors: object,
    *,
    redraw: bool,
    seed_count: int = 20,
) -> list[object]:
    """Summarize the gate's outcomes when errors are scaled by `factors`.

    If `redraw` is true, the new runs are drawn independently of the baseline's runs.
    """
    outcomes = []
    for case in cases * (trial_count // len(cases)):
        old_seeds, new_seeds = rng.permutation(POOL_SEED_COUNT)[: 2 * seed_count].reshape(2, -1)
        new_case = resample_case(case, new_seeds if redraw else old_seeds, factors)
        outcomes.append(get_outcome(resample_case(case, old_seeds), new_case))
    return summarize_outcomes(outcomes)


def measure_error_gate() -> None:
    """Print the gate's outcomes on resampled errors, with and without a regression."""

    def fit_cases(tasks: object, models: object, backend: str) -> list[CaseRecord]:
        comparison = run(tasks, models, backends=backend, seeds=POOL_SEED_COUNT, progress=False)
        return [case.record for case in comparison]

    relu_models = {f"relu-{units}": Mlp(hidden=units, activation="relu") for units in (3, 4, 6)}
    tasks = ["quintic", "runge", "vlad-1", "keijzer-14", "nguyen-7"]
    cases = fit_cases(tasks, relu_models | {"relu": "relu", "tanh-10": Mlp(hidden=10)}, "keras")
    cases += fit_cases(tasks, ["poly", "knn"], "sklearn")
    # These either fit exactly or stop in a local minimum, so random variation mimics a regression.
    bimodal_cases = fit_cases(
        Task(target="abs(x)", train=(-1, 1), extrapolate=(1, 2)), relu_models, "keras"
    )
    log_stds = [
        np.log(list(case.get_values_by_seed(metric).values())).std()
        for case in cases
        for metric in ERROR_METRICS
    ]
    print(f"{len(cases)} cases; std of log error {min(log_stds):.2g} to {max(log_stds):.2g}\n")

    def make_outlier_factors(count: int) -> np.ndarray:
        return np.where(np.arange(20) < count, 1000.0, 1.0)

    trials = {
        "re-randomized": simulate_trials(cases, 200_000, 1, redraw=True),
        "re-randomized, 10 seeds": simulate_trials(cases, 20_000, 1, redraw=True, seed_count=10),
        "re-randomized, 5 seeds": simulate_trials(cases, 20_000, 1, redraw=True, seed_count=5),
        "re-randomized, bimodal errors": simulate_trials(bimodal_cases, 9000, 1, redraw=True),
        "2 outliers, the rest unchanged": simulate_trials(
            cases, 3500, make_outlier_factors(2), redraw=False
        ),
    }
    rows = [[label, *summary] for label, summary in trials.items()]
    for seed_count in (5, 10, 20, 100):
        summary = simulate_trials(cases, 700, 1.15, redraw=False, seed_count=seed_count)
        rows.append([f"15% worse, {seed_count} seeds", *summary])
    for count in (5, 10):
        summary = simulate_trials(cases, 3500, make_outlier_factors(count), redraw=True)
        rows.append([f"{count} outliers, the rest re-randomized", *summary])
    seed_subsets = [rng.permutation(POOL_SEED_COUNT)[:20] for _ in range(1000)]
    outcomes = [
        get_outcome(resample_case(bimodal_cases[2], seeds), resample_case(bimodal_cases[0], seeds))
        for seeds in seed_subsets
    ]
    rows.append(["abs(x), 6 units cut to 3", *summarize_outcomes(outcomes)])
    print_table([f"a case in a suite of {SUITE_CASE_COUNT}", "trials", "worse", "undecided"], rows)


@contextmanager
def use_single_core(is_shared: bool) -> Iterator[None]:
    """Pin this process to one core. If `is_shared` is true, run a busy loop on the same core."""
    allowed_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed_cores)])
    busy_process = (
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) if is_shared else None
    )
    try:
        yield
    finally:
        if busy_process:
            busy_process.kill()
            busy_process.wait()
        os.sched_setaffinity(0, allowed_cores)


def measure_time_gate(directory: Path) -> None:
    """Print how often this gate and pytest-benchmark's fail, with and without a slowdown."""

    def run_pytest(name: str, *options: str, slowdown: float = 1) -> str:
        # Use enough steps that time is proportional to them, despite a Keras fit's fixed cost.
        spec = SPEC.format(small=int(400 * slowdown), large=int(8000 * slowdown))
        (directory / "gated.approx.toml").write_text(spec, encoding="utf-8")
        gate_options = (
            "--approx-workers=1",
            f"--approx-baseline={name}.json",
            "--junitxml=junit.xml",
        )
        _, output = time_python(
            "-m", "pytest", *gate_options, *options, cwd=directory, allowed_exit_codes=(0, 1)
        )
        return output

    states = {"quiet": False, "shared": True}
    for name, is_shared in states.items():
        with use_single_core(is_shared):
            run_pytest(name, "--approx-update", f"--benchmark-save={name}")
    rows = []
    for (slowdown, count), baseline_state, state in product([(1, 10), (1.5, 4)], states, states):
        peer_options = (
            f"--benchmark-compare=*_{baseline_state}",
            "--benchmark-compare-fail=mean:10%",
        )
        failure_count = peer_failure_count = 0
        failures_by_backend = Counter[str]()
        for _ in range(count):
            with use_single_core(states[state]):
                output = run_pytest(baseline_state, *peer_options, slowdown=slowdown)
            failed_backends = [
                case.attrib["name"].rpartition("/")[2]
                for case in ElementTree.parse(directory / "junit.xml").iterfind(".//failure/..")
                if slowdown == 1 or "fit_seconds got worse" in case.findtext("failure", "")
            ]
            if failed_backends and slowdown == 1:
                print(output, file=sys.stderr)
            failure_count += bool(failed_backends)
            failures_by_backend.update(failed_backends)
            peer_failure_count += "Performance has regressed" in output
        rows.append(
            [
                f"{slowdown}x",
                baseline_state,
                state,
                count,
                failure_count,
                dict(failures_by_backend),
                peer_failure_count,
            ]
        )
        print(rows[-1], file=sys.stderr)
    print_table(
        ["work", "recorded", "gated", "runs", "failed", "cases", "failed by mean:10%"], rows
    )


if __name__ == "__main__":
    if "times" not in sys.argv:
        measure_error_gate()
    if "errors" not in sys.argv:
        with TemporaryDirectory() as temp_directory:
            measure_time_gate(Path(temp_directory))

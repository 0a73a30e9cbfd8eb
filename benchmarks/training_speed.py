"""The built-in training loops against the reference loops, per fit and per job. Takes minutes.

Usage: training_speed.py [JOB_NUMBER ...]
"""

import json
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from timing import BENCHMARK_DIRECTORY, load_metric_by_backend, print_table, time_python

BACKENDS = ("sklearn", "torch", "keras")
SPEC = """
seeds = {fits}
[task.quartic]
base = "quartic"
samples = {samples}
[model.sigmoid]
kind = "mlp"
hidden = {widths}
activation = "sigmoid"
learning_rate = 0.01
batch_size = 100
epochs = {epochs}
standardize = false
"""
# name: samples, epochs, fits, widths
JOBS = {
    "1-10-1, 1,000 epochs": (1000, 1000, 5, [10]),
    "1-64-64-1, 200 epochs": (1000, 200, 3, [64, 64]),
    "1-10-1, 100,000 samples, 5 epochs": (100_000, 5, 3, [10]),
}


def measure_job(name: str, directory: Path) -> None:
    """Print the reference and approxbench times of the job `name`, run in `directory`."""
    sample_count, epochs, fit_count, widths = JOBS[name]
    spec = SPEC.format(samples=sample_count, epochs=epochs, fits=fit_count, widths=widths)
    (directory / "job.approx.toml").write_text(spec, encoding="utf-8")
    rows = []
    reference_total = 0.0
    for backend in BACKENDS:
        wall_seconds, output = time_python(
            BENCHMARK_DIRECTORY / "reference_loops.py",
            backend,
            sample_count,
            epochs,
            fit_count,
            *widths,
        )
        reference_total += wall_seconds
        time_python(
            "-m", "pytest", "-k", backend, "--approx-workers=1", "--approx-out=out", cwd=directory
        )
        reference_seconds = median(json.loads(output.splitlines()[0]))
        seconds = median(load_metric_by_backend(directory / "out", "fit_seconds")[backend])
        rows.append(
            [f"one fit, {backend}", reference_seconds, seconds, reference_seconds / seconds]
        )
    commands = {"pytest": ["pytest"], "approxbench run, with figures": ["approxbench", "run"]}
    for label, command in commands.items():
        seconds = median(time_python("-m", *command, cwd=directory)[0] for _ in range(3))
        rows.append(
            [
                f"3 backends x {fit_count} seeds, {label}",
                reference_total,
                seconds,
                reference_total / seconds,
            ]
        )
    # One step per fit measures the fixed cost of imports and compilation.
    one_step_spec = spec.replace(f"epochs = {epochs}", "steps = 1")
    (directory / "job.approx.toml").write_text(one_step_spec, encoding="utf-8")
    overhead = median(time_python("-m", "pytest", cwd=directory)[0] for _ in range(3))
    rows.append(
        ["pytest, if training took no time", reference_total, overhead, reference_total / overhead]
    )
    print_table([name, "reference, s", "approxbench, s", "ratio"], rows)


if __name__ == "__main__":
    for job in [list(JOBS)[int(number) - 1] for number in sys.argv[1:]] or JOBS:
        with TemporaryDirectory() as temp_directory:
            measure_job(job, Path(temp_directory))

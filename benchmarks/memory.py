"""Peak resident memory of long and large runs. Takes minutes."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from timing import print_table

SHAPE_SWEEP_SPEC = f"""
seeds = 1
backends = ["keras"]
[use]
tasks = ["runge"]
[model.net]
kind = "mlp"
steps = 20
sweep.hidden = {[[width] for width in range(1, 201)]}
"""
LARGE_TASK_SPEC = """
seeds = 1
backends = ["{backend}"]
[task.large]
base = "quartic"
samples = 1_000_000
[model.net]
kind = "mlp"
hidden = [10]
epochs = 100
batch_size = 1000
"""


def measure_peak_memory(spec: str) -> list[float]:
    """Return the seconds of `spec`, and the peak MB of pytest and its worker in each half."""
    with TemporaryDirectory() as directory:
        Path(directory, "a.approx.toml").write_text(spec, encoding="utf-8")
        command = [sys.executable, "-m", "pytest", "--approx-workers=1", "--approx-out=out"]
        process = psutil.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
        rss_samples = []
        start = time.monotonic()
        while process.poll() is None:
            with suppress(psutil.Error):
                process_tree = [process, *process.children(recursive=True)]
                rss_samples.append(sum(member.memory_info().rss for member in process_tree) / 1e6)
            time.sleep(0.05)
        if process.returncode:
            raise SystemExit(f"pytest exited with {process.returncode}")
    midpoint = len(rss_samples) // 2
    return [
        round(value)
        for value in (
            time.monotonic() - start,
            max(rss_samples[:midpoint]),
            max(rss_samples[midpoint:]),
        )
    ]


if __name__ == "__main__":
    rows = [["200 Keras models of differing shapes", *measure_peak_memory(SHAPE_SWEEP_SPEC)]]
    for backend in ("sklearn", "torch", "keras"):
        measurements = measure_peak_memory(LARGE_TASK_SPEC.format(backend=backend))
        rows.append([f"1,000,000 samples, 100 epochs, {backend}", *measurements])
    print_table(["run", "seconds", "peak MB, first half", "second half"], rows)

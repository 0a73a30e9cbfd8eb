"""Helpers for the benchmarks: timing a command, running a peer library and printing a table."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from tabulate import tabulate

BENCHMARK_DIRECTORY = Path(__file__).parent


def time_python(
    *arguments: object, cwd: Path | None = None, allowed_exit_codes: tuple[int, ...] = (0,)
) -> tuple[float, str]:
    """Run `python ARGUMENTS`, and return its wall-clock seconds and its output."""
    start = perf_counter()
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    seconds = perf_counter() - start
    if process.returncode not in allowed_exit_codes:
        raise SystemExit(
            f"{command} exited with {process.returncode}\n{process.stdout}\n{process.stderr}"
        )
    return seconds, process.stdout + process.stderr


def load_metric_by_backend(directory: Path, key: str) -> dict[str, list[float]]:
    """Return each backend's values of the metric `key`, from results.json in `directory`."""
    cases = json.loads((directory / "results.json").read_text(encoding="utf-8"))["cases"]
    return {case["backend"]: [run[key] for run in case["runs"]] for case in cases}


def print_table(header: list[str], rows: list[list[object]]) -> None:
    """Print `rows` as a Markdown table."""
    print(tabulate(rows, header, tablefmt="github", floatfmt=".3g"), end="\n\n", flush=True)


def run_peer_fits(python: str, peer: str, problems: list[tuple]) -> list[tuple[np.ndarray, float]]:
    """Return the predictions and single-thread CPU seconds of `peer` on each of `problems`.

    A problem is (x, y, points to predict, seed). `python` is the peer's interpreter.
    """
    thread_limits = dict.fromkeys(
        ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
    )
    with TemporaryDirectory() as directory:
        path = Path(directory, "problems.pickle")
        # Pickle lists, not arrays, since the peer may have a different NumPy version.
        path.write_bytes(
            pickle.dumps(
                [[np.asarray(value).tolist() for value in problem] for problem in problems]
            )
        )
        command = [python, BENCHMARK_DIRECTORY / "peers" / "fit.py", peer, path]
        subprocess.run(command, cwd=directory, env=os.environ | thread_limits, check=True, stdout=2)
        return [(np.array(values), seconds) for values, seconds in pickle.loads(path.read_bytes())]

"""The harness overhead of 1,000 trivial fits, compared with a bare loop and Benchopt.

Usage: harness_cost.py [PATH_TO_BENCHOPT]. Install Benchopt in a separate environment.
"""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from timing import print_table, time_python

FILES = {
    "user_module.py": """
from sklearn.linear_model import LinearRegression
def build(inputs, copy):
    return LinearRegression()
""",
    "bare.py": """
import numpy as np
from sklearn.linear_model import LinearRegression
for case in range(200):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x, inside, outside = (rng.uniform(low, low + 2, (n, 1)) for low, n in
                              ((-1, 1000), (-1, 2000), (1, 2000)))
        model = LinearRegression().fit(x, np.sin(x[:, 0]))
        errors = [np.sqrt(np.mean((model.predict(z) - np.sin(z[:, 0])) ** 2))
                  for z in (inside, outside)]
""",
    "opt/objective.py": """
import numpy as np
from benchopt import BaseObjective
class Objective(BaseObjective):
    name = "rmse"
    sampling_strategy = "run_once"
    def set_data(self, x, tests): self.x, self.tests = x, tests
    def get_objective(self): return dict(x=self.x, y=np.sin(self.x[:, 0]))
    def get_one_result(self): return dict(model=None)
    def evaluate_result(self, model):
        inside, outside = (np.sqrt(np.mean((model.predict(z) - np.sin(z[:, 0])) ** 2))
                           for z in self.tests)
        return dict(value=inside, outside=outside)
""",
    "opt/datasets/wave.py": """
import numpy as np
from benchopt import BaseDataset
class Dataset(BaseDataset):
    name = "wave"
    def get_data(self):
        rng = np.random.default_rng(0)
        tests = [rng.uniform(low, low + 2, (2000, 1)) for low in (-1, 1)]
        return dict(x=rng.uniform(-1, 1, (1000, 1)), tests=tests)
""",
    "opt/solvers/linear.py": """
from benchopt import BaseSolver
from sklearn.linear_model import LinearRegression
class Solver(BaseSolver):
    name = "linear"
    parameters = {"copy": list(range(200))}
    def set_objective(self, x, y): self.x, self.y = x, y
    def run(self, _): self.model = LinearRegression().fit(self.x, self.y)
    def get_result(self): return dict(model=self.model)
""",
}
SPEC = """
[task.wave]
target = "sin(x)"
train = [-1, 1]
extrapolate = [1, 3]
[model.linear]
kind = "custom"
backend = "sklearn"
build = "user_module:build"
sweep.params.copy = {copies}
"""


def time_command(command: list[str], directory: Path) -> float:
    """Return the seconds that `python COMMAND` takes in `directory`, without previous output."""
    for output_name in ("out", "approx-report"):  # existing files would not be rewritten
        shutil.rmtree(directory / output_name, ignore_errors=True)
    return time_python(*command, cwd=directory)[0]


def time_benchopt(program: str, directory: Path, job_count: int) -> float:
    """Return the seconds that Benchopt's `program` takes with `job_count` jobs."""
    command = [program, "run", "opt", "-r", "5", "-j", str(job_count), "--no-plot", "--no-cache"]
    start = perf_counter()
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return perf_counter() - start


def main(directory: Path) -> None:
    """Write the inputs to `directory`, and print the median time of each command."""
    specs = {
        f"{case_count}.approx.toml": SPEC.format(copies=list(range(case_count)))
        for case_count in (200, 2000)
    }
    for name, text in (FILES | specs).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")
    commands = {
        "bare loop": ["bare.py"],
        "pytest": ["-m", "pytest", "200.approx.toml"],
        "pytest --approx-out": ["-m", "pytest", "200.approx.toml", "--approx-out=out"],
        "approxbench run, with figures": ["-m", "approxbench", "run", "200.approx.toml"],
    }
    timers = {name: partial(time_command, command, directory) for name, command in commands.items()}
    for job_count in (1, 2) if sys.argv[1:] else ():
        timers[f"Benchopt, -j {job_count}"] = partial(
            time_benchopt, sys.argv[1], directory, job_count
        )
    rounds = [[timer() for timer in timers.values()] for _ in range(5)]
    seconds = dict(zip(timers, map(median, zip(*rounds, strict=True)), strict=True))
    seconds["pytest, 2,000 cases"] = time_python("-m", "pytest", "2000.approx.toml", cwd=directory)[
        0
    ]
    rows = [
        [name, elapsed, elapsed / seconds["bare loop"], elapsed / seconds["pytest --approx-out"]]
        for name, elapsed in seconds.items()
    ]
    print_table(["200 cases x 5 seeds", "seconds", "x bare loop", "x --approx-out"], rows)


if __name__ == "__main__":
    with TemporaryDirectory() as temp_directory:
        main(Path(temp_directory))

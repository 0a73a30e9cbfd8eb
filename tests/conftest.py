import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent
from unittest.mock import patch

import psutil
import pytest
from threadpoolctl import threadpool_limits

from approxbench import SpecError
from approxbench.results.records import CaseRecord

EXTRAS = ("torch", "keras", "onnx", "pyarrow", "openpyxl")

# Tests run in parallel, and busy-waiting BLAS or OpenMP threads make some 100 times slower.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

# `approxbench run` on a spec in a clone loads this file too, possibly without the dev extra.
with suppress(ImportError):
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, database=None, max_examples=60
    )
    settings.load_profile("seeded")

# Models that need no framework, so that a worker starts in a fraction of a second.
STUB_MODELS_SOURCE = """
import os, time
from pathlib import Path
import numpy as np

HERE = Path(__file__).parent

def line(x, y, seed, offset=0.0, pause=0.0):
    with open(HERE / "fits.log", "a") as log:
        log.write(f"{os.getpid()} {seed} {offset}\\n")
    time.sleep(pause)
    slope, intercept = np.polyfit(x[:, 0], y, 1)
    return lambda z: slope * z[:, 0] + intercept + offset

def patchy(x, y, seed):
    # Inject the faults in the file `fault`, on the seeds it lists, without a change of settings.
    fault = eval((HERE / "fault").read_text()) if (HERE / "fault").exists() else {}
    deadline = time.process_time() + fault.get("work", 0)
    while time.process_time() < deadline:
        pass
    time.sleep(fault.get("sleep", 0))
    fault = fault if seed in fault.get("seeds", [seed]) else {}
    inside_bias, outside_bias = fault.get("i", 0), fault.get("o", 0)
    slope, intercept = np.polyfit(x[:, 0], y, 1)
    return lambda z: (
        slope * z[:, 0] + intercept + np.where(z[:, 0] > 1, float(outside_bias), inside_bias)
    )

def crash(x, y, seed):
    return os._exit(0) if seed == 2 else lambda z: z

def stall(x, y, seed):
    if hasattr(os, "fork"):
        os.fork()  # a child process must not prevent the timeout
    time.sleep(600)

def explode(x, y, seed):
    return lambda z: np.full(len(z), np.nan)

def stumble(x, y, seed):
    raise KeyError("my own mistake")
"""
DEFAULT_TASK_TOML = """
[task.ramp]
target = "2*x + 1"
train = [0, 1]
extrapolate = [1, 2]
noise = 0.1
samples = 100
"""


class Project:
    """A user's project directory, in which pytest and the CLI run as subprocesses."""

    def __init__(self, pytester, fork_server):
        self.pytester = pytester
        self.path = pytester.path
        self._fork_server = fork_server
        self.write_file("quick.py", STUB_MODELS_SOURCE)

    def write_file(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(dedent(text), encoding="utf-8")

    def write_spec(self, *, head="", task=DEFAULT_TASK_TOML, tail="", name="a", **models):
        """Write a spec. Each of `models` is a function name in quick.py, or `params` for `line`."""
        text = head + dedent(task)
        for model, config in models.items():
            function, params = (config, {}) if isinstance(config, str) else ("line", config)
            params_toml = ", ".join(f"{key} = {value}" for key, value in params.items())
            text += f'[model.{model}]\nkind = "custom"\ntrain = "quick:{function}"\n'
            text += f"params = {{ {params_toml} }}\n"
        self.write_file(f"{name}.approx.toml", text + dedent(tail))

    def run_python(self, *arguments, cold_start=False):
        """Run Python. `cold_start` bypasses the fork server, for tests of startup and imports."""
        if cold_start or not self._fork_server:
            return self.pytester.run(sys.executable, *arguments, timeout=240)
        output_paths = [self.path / "stdout", self.path / "stderr"]
        command = {"arguments": arguments, "directory": os.getcwd(), "output_paths": output_paths}
        line = json.dumps(command | {"environment": dict(os.environ)}, default=str)
        print(line, file=self._fork_server.stdin, flush=True)
        exit_code = int(self._fork_server.stdout.readline())
        stdout, stderr = (path.read_text("utf-8").splitlines() for path in output_paths)
        print(*stdout, *stderr, sep="\n")  # pytest shows this if the test fails
        return pytest.RunResult(exit_code, stdout, stderr, 0)

    def run_pytest(self, *arguments, cold_start=False):
        return self.run_python("-m", "pytest", *arguments, cold_start=cold_start)

    def run_cli(self, *arguments, cold_start=False):
        return self.run_python("-m", "approxbench", *arguments, cold_start=cold_start)

    def start_pytest(self, *arguments):
        command = [sys.executable, "-m", "pytest", *arguments]
        return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def read_json(self, name):
        def reject_constant(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads((self.path / name).read_bytes(), parse_constant=reject_constant)

    def read_cases(self, directory="out"):
        return {case["id"]: case for case in self.read_json(f"{directory}/results.json")["cases"]}

    def read_rmses(self, directory="out"):
        return {
            case_id: [
                (run["interpolation_rmse"], run["extrapolation_rmse"]) for run in case["runs"]
            ]
            for case_id, case in self.read_cases(directory).items()
        }

    def pop_fit_log(self):
        """Return (process ID, seed, offset) for each logged call of `line`, and clear the log."""
        log = self.path / "fits.log"
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return [tuple(map(float, line.split())) for line in lines]

    @staticmethod
    def wait_until(condition, timeout=90):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, f"condition is still false after {timeout} s"
            time.sleep(0.02)


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        if missing := [name for name in mark.args if not find_spec(name)]:
            pytest.skip(f"needs {missing[0]}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test that fails because an extra is not installed, even without a `needs` mark."""
    try:
        return (yield)
    except (ImportError, SpecError) as error:
        if missing := [name for name in EXTRAS if name in str(error) and not find_spec(name)]:
            pytest.skip(f"needs {missing[0]}")
        raise


@pytest.fixture(scope="session", autouse=True)
def single_thread_limit():
    with patch.dict(os.environ, SINGLE_THREAD_ENVIRONMENT), threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def fork_server(single_thread_limit):
    if sys.platform != "linux":  # forking is not safe on other platforms
        yield None
        return
    command = [sys.executable, "-B", Path(__file__).with_name("fork_server.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # pyarrow's allocator would start a thread, and forking with threads is deprecated.
    environment = os.environ | {"JE_ARROW_MALLOC_CONF": "background_thread:false"}
    with subprocess.Popen(command, text=True, env=environment, **pipes) as process:
        yield process


@pytest.fixture
def preserved_modules():
    """Restore the modules that pytester unloads: an extension module can be loaded only once."""
    modules = {}
    yield modules
    sys.modules.update(modules)


@pytest.fixture
def project(preserved_modules, pytester, monkeypatch, fork_server, request):
    for name in ("PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    for name in SINGLE_THREAD_ENVIRONMENT:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # one worker, unless a test asks for more
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # a module may change twice in a second
    workers = "--approx-workers=0" if request.node.get_closest_marker("no_workers") else ""
    monkeypatch.setenv("PYTEST_ADDOPTS", f"-p no:hypothesispytest {workers}")
    yield Project(pytester, fork_server)
    for name, module in sys.modules.copy().items():
        if str(pytester.path) not in repr(getattr(module, "__spec__", None)):
            preserved_modules[name] = module


@pytest.fixture(scope="session")
def checkout():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def record():
    """Return a record factory, called as in `record("m", interpolation_rmse=[1, 2])`."""

    def make_record(model="m", task="t", backend="sklearn", status="ok", fields=None, **series):
        seed_count = len(next(iter(series.values()), []))
        defaults = {
            "fit_seconds": 0.001,
            "calibration_seconds": 0.002,
            "cpu": "A",
            "target_rms": 1,
            "target_spread": 1,
        }
        runs = [
            defaults | {"seed": seed}
            | {key: values[seed] for key, values in series.items()}
            for seed in range(seed_count)
        ]  # fmt: skip
        identity = {"task": task, "model": model, "backend": backend, "status": status}
        other_fields = {"definition": "f(x) = x", "train": {"x": [[0, 1]]}} | (fields or {})
        return CaseRecord(id=f"{task}/{model}/{backend}", runs=runs, **identity, **other_fields)

    return make_record

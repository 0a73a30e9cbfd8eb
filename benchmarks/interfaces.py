"""Process wall time of each interface, on a small and a large input. Takes minutes."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from timing import print_table, time_python

from approxbench import Custom, Mlp, run

TASK_ARGUMENTS = 'target="exp(-x*y) + cos(3*z)", train=(0, 1), extrapolate=(0, 2)'
SPEC = """
[task.field]
target = "exp(-x*y) + cos(3*z)"
train = [0, 1]
extrapolate = [0, 2]
sweep.noise = {noises}
[model.poly]
kind = "polynomial"
sweep.degree = [1, 2, 3, 4]
"""
FIXTURE_SOURCE = f"""
import pytest
from approxbench import Polynomial, Task
@pytest.mark.parametrize("degree", [1, 2, 3, 4])
@pytest.mark.parametrize("noise", {{noises}})
def test_field(approx_fit, noise, degree):
    approx_fit(Task({TASK_ARGUMENTS}, noise=noise), Polynomial(degree=degree))
"""
SCRIPT_SOURCE = f"""
from approxbench import Polynomial, Task, run
tasks = [Task({TASK_ARGUMENTS}, noise=noise) for noise in {{noises}}]
print(run(tasks, [Polynomial(degree=degree) for degree in (1, 2, 3, 4)]))
"""
TABLE_SPEC = """
[task.rows]
data = "rows.csv"
target = "y"
train = { a = [0, 1], b = [0, 1] }
[model.plane]
kind = "polynomial"
degree = 1
"""
COMMANDS = {
    "spec file, pytest": ["-m", "pytest", "field.approx.toml"],
    "fixture, pytest": ["-m", "pytest", "test_field.py"],
    "Python API": ["script.py"],
    "run --no-plots": ["-m", "approxbench", "run", "field.approx.toml", "--no-plots"],
    "run --resume --no-plots": [
        "-m",
        "approxbench",
        "run",
        "field.approx.toml",
        "--no-plots",
        "--resume",
    ],
    "run": ["-m", "approxbench", "run", "field.approx.toml"],
    "report --no-plots": ["-m", "approxbench", "report", "--no-plots"],
    "report": ["-m", "approxbench", "report"],
    "compare": ["-m", "approxbench", "compare", "approx-report", "approx-report"],
    "CSV of 1,000 or 1,000,000 rows": ["-m", "pytest", "rows.approx.toml"],
}


def time_commands(directory: Path, task_count: int, row_count: int) -> list[float]:
    """Return the seconds of each of `COMMANDS`, on `task_count` tasks or `row_count` rows."""
    noises = [level / 1000 for level in range(task_count)]
    sources = {
        "field.approx.toml": SPEC,
        "test_field.py": FIXTURE_SOURCE,
        "script.py": SCRIPT_SOURCE,
    }
    for name, text in sources.items():
        (directory / name).write_text(text.format(noises=noises), encoding="utf-8")
    (directory / "rows.approx.toml").write_text(TABLE_SPEC, encoding="utf-8")
    table = np.random.default_rng(0).random((row_count, 3))
    np.savetxt(directory / "rows.csv", table, "%.6f", ",", header="a,b,y", comments="")
    return [time_python(*command, cwd=directory)[0] for command in COMMANDS.values()]


def measure_startup(directory: Path) -> None:
    """Print the median time of commands that fit nothing."""
    (directory / "test_other.py").write_text("def test_other(): assert True", encoding="utf-8")
    variants = {
        "pytest, with the plugin unused": ["pytest", "test_other.py"],
        "pytest, without the plugin": ["pytest", "test_other.py", "-pno:approxbench.suite.plugin"],
        "approxbench --help": ["approxbench", "--help"],
        "approxbench list": ["approxbench", "list"],
    }
    rounds = [
        [time_python("-m", *arguments, cwd=directory)[0] for arguments in variants.values()]
        for _ in range(25)
    ]
    seconds = map(median, zip(*rounds, strict=True))
    print_table(
        ["start to exit", "seconds"], [list(row) for row in zip(variants, seconds, strict=True)]
    )


def build_torch_network(input_count: int) -> object:
    """Return a Torch module with 10 sigmoid units."""
    from torch import nn

    class Network(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.hidden, self.out = nn.Linear(input_count, 10), nn.Linear(10, 1)

        def forward(self, x):
            return self.out(self.hidden(x).sigmoid())

    return Network()


def build_keras_network(input_count: int) -> object:
    """Return a Keras model with 10 sigmoid units."""
    from keras import Input, Model, layers

    x = Input((input_count,))
    return Model(x, layers.Dense(1)(layers.Dense(10, "sigmoid")(x)))


def measure_custom_models() -> None:
    """Print the fit time of a user-defined network and of the equivalent `mlp`."""
    rows = []
    for backend, build in (("torch", build_torch_network), ("keras", build_keras_network)):
        mlp = Mlp(hidden=(10,), activation="sigmoid", epochs=1000)
        models = [mlp, Custom(backend=backend, build=build, epochs=1000)]
        builtin, custom = run("quartic", models, backends=backend, workers=1, progress=False)
        rows.append(
            [
                backend,
                builtin.fit_seconds,
                custom.fit_seconds,
                custom.fit_seconds / builtin.fit_seconds,
            ]
        )
    print_table(["1-10-1 network", "mlp, s", "user-defined, s", "ratio"], rows)


if __name__ == "__main__":
    with TemporaryDirectory() as small, TemporaryDirectory() as large:
        measure_startup(Path(small))
        columns = time_commands(Path(small), 1, 1000), time_commands(Path(large), 100, 1_000_000)
    print_table(
        ["seconds", "4 cases", "400 cases"],
        [list(row) for row in zip(COMMANDS, *columns, strict=True)],
    )
    measure_custom_models()

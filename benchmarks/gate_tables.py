"""The gate on small tables, where seeds are noisy: regressions of 1.3x to 2x, and unchanged code.

Each table's forest is degraded by noise on its training targets. The noise is calibrated, on seeds
that the gate does not use, to raise the geometric mean error by a chosen ratio.
"""

import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from timing import print_table, time_python

TABLE_COUNT = 24
TEST_SOURCE = """
import json
from pathlib import Path
import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from approxbench import Custom, Task

TABLES = json.loads(Path("tables.json").read_text())

@pytest.mark.parametrize("index", range(len(TABLES)))
def test_forest(approx_fit, index):
    noise = TABLES[index]["noise"]

    def train(x, y, seed):
        scale = noise if Path("is_degraded").exists() else 0
        state = seed if IS_SEEDED else np.random.default_rng().integers(2**31)
        forest = RandomForestRegressor(5, random_state=state)
        return forest.fit(x, y + np.random.normal(0, scale, len(y)))

    task = Task(data=TABLES[index]["columns"], inputs=list("abc"), target="y")
    approx_fit(task, Custom(train=train))
"""


def make_table(index: int) -> dict[str, object]:
    """Return a table of 25 to 80 rows, and the noise that degrades its forest."""
    rng = np.random.default_rng(index)
    x = rng.random((int(rng.integers(25, 81)), 3))
    y = np.sin(rng.uniform(2, 6) * x[:, 0]) + x[:, 1:] @ rng.uniform(0, 2, 2)
    y += rng.normal(0, 0.1, len(y))

    def compute_log_error(noise: float) -> float:
        errors = []
        for seed in range(1000, 1100):
            seed_rng = np.random.default_rng(seed)
            test_rows, train_rows = np.split(seed_rng.permutation(len(y)), [round(0.2 * len(y))])
            targets = y[train_rows] + seed_rng.normal(0, noise, len(train_rows))
            forest = RandomForestRegressor(5, random_state=seed).fit(x[train_rows], targets)
            errors.append(np.log(np.mean((forest.predict(x[test_rows]) - y[test_rows]) ** 2)) / 2)
        return float(np.mean(errors))

    noise_levels = y.std() * np.array([0, 0.4, 0.7, 1, 1.5, 2.5])
    log_errors = np.array([compute_log_error(noise) for noise in noise_levels])
    ratio = np.geomspace(1.3, 2, TABLE_COUNT)[index]
    noise = np.interp(np.log(ratio), log_errors - log_errors[0], noise_levels)
    return {"columns": dict(zip("abcy", [*x.T.tolist(), y.tolist()], strict=True)), "noise": noise}


def count_outcomes(directory: Path, *options: str) -> Counter[str]:
    """Run the gate, and count the cases by outcome."""
    arguments = "--approx-baseline=baseline.json", "--benchmark-disable", *options
    output = time_python("-m", "pytest", *arguments, cwd=directory, allowed_exit_codes=(0, 1))[1]
    messages = [line for line in output.splitlines() if line.startswith("test_tables.py::")]
    worse, undecided = (
        {line.partition(": ")[0] for line in messages if text in line}
        for text in ("got worse", "is undecided")
    )
    passed_count = TABLE_COUNT - len(worse | undecided)
    return Counter(worse=len(worse), undecided=len(undecided - worse), passed=passed_count)


def main(directory: Path) -> None:
    """Print the outcomes for a seeded forest, and for one that ignores its seed."""
    (directory / "tables.json").write_text(json.dumps([make_table(i) for i in range(TABLE_COUNT)]))
    rows = []
    for is_seeded in (True, False):
        (directory / "test_tables.py").write_text(TEST_SOURCE.replace("IS_SEEDED", str(is_seeded)))
        count_outcomes(directory, "--approx-update")
        unchanged = sum((count_outcomes(directory) for _ in range(5)), Counter[str]())
        (directory / "is_degraded").touch()
        degraded = count_outcomes(directory)
        (directory / "is_degraded").unlink()
        for change, counts in (("none", unchanged), ("1.3x to 2x", degraded)):
            rows.append(
                [
                    is_seeded,
                    change,
                    *(counts[outcome] for outcome in ("worse", "undecided", "passed")),
                ]
            )
    print_table(["seeded", "change", "worse", "undecided", "passed"], rows)


if __name__ == "__main__":
    with TemporaryDirectory() as temp_directory:
        main(Path(temp_directory))

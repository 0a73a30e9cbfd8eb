"""Process wall time of each feature through each interface, on a small and a large input.

Usage: features.py [FEATURE ...]. All of them take ten minutes.
"""

import json
import pickle
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from timing import print_table, time_python

SEED_COUNT, ROW_COUNTS = 2, (1000, 1_000_000)
TABLE_TASK = {"data": "rows.csv", "inputs": ["load", "speed", "site"], "target": "wear"}
REGIONS = {"train": [1, 3], "extrapolate": [1, 4]}
FORMULA_TASK = {"target": "a*exp(-b/c) + log(1 + a*c)", "noise": 0.01, **REGIONS}
SIMULATOR_TASK = {"target": "user_module:solve", "cache": "calls.csv", **REGIONS}
USER_MODULE_SOURCE = """
import math, pickle
from pathlib import Path
def solve(a, b, c):
    return {"lift": a * math.exp(-b / c), "drag": math.log(1 + a * c)}
def load():
    return pickle.loads(Path("model.pickle").read_bytes())
"""
# name: (task config, its size key, (small size, large size), model config, model source code)
FEATURES = {
    "table": (TABLE_TASK, None, ROW_COUNTS, {"base": "poly", "degree": 2}, "Polynomial(degree=2)"),
    "pretrained": (
        TABLE_TASK | {"inputs": ["load", "speed"]}, None, ROW_COUNTS,
        {"kind": "pretrained", "load": "user_module:load"}, "Pretrained(user_module.load())",
    ),
    "simulator": (SIMULATOR_TASK, "budget", (60, 20_000), {"base": "poly"}, "'poly'"),
    "tune": (FORMULA_TASK, "samples", (100, 20_000), {"base": "knn", "tune": True}, "Tuned('knn')"),
    "gp": (FORMULA_TASK, "samples", (100, 100_000), {"base": "gp"}, "'gp'"),
    "auto": (FORMULA_TASK, "samples", (100, 100_000), {"base": "auto"}, "'auto'"),
    "symbolic": (FORMULA_TASK, "samples", (100, 100_000), {"base": "symbolic"}, "'symbolic'"),
    "interval": (
        FORMULA_TASK | {"interval": 0.9}, "samples", (100, 100_000), {"base": "poly"}, "'poly'",
    ),
}  # fmt: skip
SCRIPT_HEADER = """
from approxbench import Polynomial, Pretrained, Task, Tuned, fit, run
import user_module
config, model = {config}, {model}
task = Task(**config | ({{"target": user_module.solve}} if "cache" in config else {{}}))
"""
SCRIPTS = {
    "test_it.py": f"def test_it(approx_fit): approx_fit(task, model, seeds={SEED_COUNT})",
    "runs.py": f"print(run(task, model, seeds={SEED_COUNT}))",
    "fits.py": "fitted = fit(task, model)\nif 'interval' in config: fitted.estimated_horizon",
}
INTERFACES = {
    "spec, pytest": ["-m", "pytest", "it.approx.toml"],
    "fixture": ["-m", "pytest", "test_it.py"],
    "run()": ["runs.py"],
    "fit(), one seed": ["fits.py"],
    "approxbench run": ["-m", "approxbench", "run", "it.approx.toml"],
    "approxbench plan": ["-m", "approxbench", "plan", "it.approx.toml"],
}


def write_table(directory: Path, row_count: int) -> None:
    """Write a CSV file of `row_count` rows to `directory`, and a model trained on its start."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((row_count, 2)), columns=["load", "speed"])
    wear = frame.load * frame.speed**2 + rng.normal(0, 0.01, row_count)
    model = HistGradientBoostingRegressor().fit(frame[:1000], wear[:1000])
    (directory / "model.pickle").write_bytes(pickle.dumps(model))
    frame = frame.assign(site=rng.choice(list("ABCDE"), row_count), wear=wear)
    frame.to_csv(directory / "rows.csv", index=False, float_format="%.6f")


def measure_feature(name: str, size_index: int, directory: Path) -> list[object]:
    """Return a table row: the seconds of the feature `name` through each interface."""
    task_config, size_key, sizes, model_config, model = FEATURES[name]
    if size_key:
        task_config = task_config | {size_key: sizes[size_index]}
    else:
        write_table(directory, sizes[size_index])
    spec = [f"seeds = {SEED_COUNT}"]
    for title, section in (("task.it", task_config), ("model.it", model_config)):
        spec += [f"[{title}]", *(f"{key} = {json.dumps(value)}" for key, value in section.items())]
    header = SCRIPT_HEADER.format(config=task_config, model=model)
    files = {filename: header + body for filename, body in SCRIPTS.items()}
    files |= {"it.approx.toml": "\n".join(spec), "user_module.py": USER_MODULE_SOURCE}
    for filename, text in files.items():
        (directory / filename).write_text(text, encoding="utf-8")
    seconds = []
    for command in INTERFACES.values():
        (directory / "calls.csv").unlink(missing_ok=True)
        seconds.append(time_python(*command, cwd=directory)[0])
    return [f"{name}, {sizes[size_index]:,}", *seconds]


if __name__ == "__main__":
    result_rows = []
    for feature in sys.argv[1:] or FEATURES:
        for size_index in (0, 1):
            with TemporaryDirectory() as temp_directory:
                result_rows.append(measure_feature(feature, size_index, Path(temp_directory)))
    print_table([f"seconds, {SEED_COUNT} seeds", *INTERFACES], result_rows)

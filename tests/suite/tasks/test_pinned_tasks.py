"""Tasks keep the fingerprints, points and splits that they had in results format 1."""

import json
from hashlib import sha256
from pathlib import Path

import pytest

from approxbench import Custom, Task, run
from approxbench.suite.simulators.simulation import SimulationRegistry
from approxbench.suite.spec import builtin

ROOT = Path(__file__).parents[3]
PINNED_PATH = Path(__file__).with_name("pinned_tasks.json")
COOLING = {"data": ROOT / "examples/cooling.csv", "target": "temperature"}
TASKS = {
    **builtin.load_task_collections()[0],
    "grid": {"target": "x*y", "train": [[-2, -1], [1, 2]], "sampling": "grid", "noise": 0.1},
    "sobol": {"target": "x^2", "train": {"x": [0, "pi"], "idle": [0, 1]}, "sampling": "sobol"},
    "function": {"target": lambda a, b: a * b, "train": (0, 1), "extrapolate": (0, 2)},
    "measured": COOLING | {"train": {"minutes": (0, 30)}, "extrapolate": {"minutes": (30, 60)}},
    "all rows": COOLING | {"train": {"minutes": (0, 99)}, "holdout": 0},
}


def compute_task_digests(config):
    """Return the task's fingerprint, and a digest of all model inputs for two seeds."""
    task = Task(**config)
    digest = sha256()

    def train(x, y, seed):
        digest.update(x.tobytes() + f"{y[0]:.6g} {y[-1]:.6g}".encode())  # math libraries differ
        return lambda z: z[:, 0]

    for seed in (0, 1):
        samples = (SimulationRegistry().get_simulation(task) or task.source).draw_samples(seed)
        samples = getattr(samples, "precomputed_samples", samples)
        for points in filter(None, (samples.inside, samples.outside)):
            digest.update(points.x.tobytes())
    model = Custom(train=train)
    return [
        run(task, model, seeds=2, workers=0, progress=False).case().task_fingerprint,
        digest.hexdigest()[:16],
    ]


@pytest.mark.parametrize("name", TASKS)
def test_task_digests_match_the_pinned_values(name):
    assert compute_task_digests(TASKS[name]) == json.loads(PINNED_PATH.read_text("utf-8"))[name]

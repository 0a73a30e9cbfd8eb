"""Accuracy of the extrapolating models on built-in tasks and on random formulas. Takes minutes."""

import sys
from statistics import median

import numpy as np
from timing import print_table

from approxbench import Mlp, Task, run

RANDOM_FORMULA_COUNT = 100


def generate_formula(rng: np.random.Generator) -> str:
    """Return a sum of one to five monomials in x, y and z, half of them times a sinusoid."""
    terms = []
    for _ in range(rng.integers(1, 6)):
        has_sinusoid = rng.random() < 0.5
        degree = rng.integers(0, 3) if has_sinusoid else rng.integers(1, 4)
        coefficient = rng.choice([-1, 1]) * rng.uniform(0.2, 1)
        factors = [f"{coefficient:.3f}", *rng.choice(list("xyz"), degree)]
        if has_sinusoid:
            frequency, phase = rng.uniform(1, 8), rng.uniform(0, 2 * np.pi)
            factors.append(f"sin({frequency:.3f}*{rng.choice(list('xyz'))} + {phase:.3f})")
        terms.append("*".join(factors))
    return " + ".join(terms)


def measure_builtin_tasks() -> None:
    """Print each model's median and worst error on the tasks that have published results."""
    quartic = "5*x**4 + 4*x**3 - 6*x**2 - 4*x + 1"
    noisy_quartic = Task(
        name="quartic, noise 0.01", target=quartic, train=(-1.5, 1.5), extrapolate=(8, 13),
        sampling="grid", noise=0.01,
    )  # fmt: skip
    equations = ["eql-f1", "eql-f2", "eql-f3", "eql-f4", "eql-div", "fast-sine"]
    training_params = {"steps": 20_000, "schedule": "cosine", "backends": ["keras"]}
    networks = [
        Mlp(name=f"tanh-{width}x{depth}", hidden=(width,) * depth, **training_params)
        for width, depth in ((20, 2), (5, 1), (5, 3))
    ]
    jobs = [
        (["quartic", noisy_quartic], "product", "extrapolation_relative_error"),
        (equations, "symbolic", "extrapolation_rmse"),
        (["kan-2d"], "tanh-lm", "interpolation_rmse"),
        (equations[:5], networks, "extrapolation_rmse"),
        (equations[:5], "svr", "extrapolation_rmse"),
    ]
    rows = []
    for tasks, model, metric in jobs:
        for case in run(tasks, model, progress=False):
            if case.status == "ok":
                worst_error = max(seed_result[metric] for seed_result in case.runs)
                rows.append(
                    [
                        case.task,
                        case.model,
                        metric,
                        getattr(case, metric),
                        worst_error,
                        case.fit_seconds,
                    ]
                )
    print_table(["task", "model", "metric", "median", "worst seed", "fit, s"], rows)


def measure_random_formulas(seed: int) -> None:
    """Print how many of the random formulas drawn from `seed` are recovered by `symbolic`."""
    rng = np.random.default_rng(seed)
    unit_ranges = dict.fromkeys("xyz", (-1, 1))
    tasks = [
        Task(
            name=f"formula-{index}", target=generate_formula(rng), train=unit_ranges,
            extrapolate=(-2, 2), noise=0.01, samples=10_000, horizon=False,
        )
        for index in range(RANDOM_FORMULA_COUNT)
    ]  # fmt: skip
    cases = run(tasks, "symbolic", seeds=1, progress=False).cases
    failed_cases = [case for case in cases if case.extrapolation_rmse > 0.02]
    for case in failed_cases:
        print(f"{case.extrapolation_rmse:.3f}: {case.task_settings['target']}")
    seconds = [case.fit_seconds for case in cases]
    row = [len(cases), len(cases) - len(failed_cases), median(seconds), max(seconds)]
    print_table(["random formulas", "within 0.02", "median fit, s", "slowest, s"], [row])


if __name__ == "__main__":
    if len(sys.argv) > 1:  # the seed of a different set of formulas
        measure_random_formulas(int(sys.argv[1]))
    else:
        measure_builtin_tasks()
        measure_random_formulas(seed=2027)

"""90% prediction intervals and the estimated horizon on formulas, beside MAPIE. Takes 15 minutes.

Usage: intervals.py PYTHON, the interpreter of an environment with MAPIE, which provides split
conformal intervals.
"""

import sys
from itertools import product
from multiprocessing import Pool

import numpy as np
from timing import print_table, run_peer_fits

from approxbench import Task, fit
from approxbench.core.arrays import compute_absolute_errors
from approxbench.results.metrics.horizon import find_horizon
from approxbench.suite.spec.builtin import load_task_collections

KINDS = ("poly", "spline", "svr", "knn", "forest", "mlp", "gp")
RELATIVE_NOISE, MAX_SAMPLE_COUNT, SEED = 0.02, 500, 1


def make_tasks(noise: float) -> list[Task]:
    """Return the built-in tasks that have at least 100 samples, with this relative `noise`."""
    catalogue, engineering, *_ = load_task_collections()
    tasks = [Task(**config | {"noise": 0}) for config in (catalogue | engineering).values()]
    return [
        task.replace(samples=min(task.samples, MAX_SAMPLE_COUNT), relative_noise=noise)
        for task in tasks
        if task.samples >= 100
    ]


def sample_extrapolation_points(task: Task, target_std: float) -> tuple[np.ndarray, np.ndarray]:
    """Return noisy samples up to a quarter of a width outside the training region, on all sides."""
    rng, region = np.random.default_rng(0), task.source.train
    unit_points = rng.uniform(-0.25, 1.25, (3000, len(task.variables)))
    is_outside = (np.abs(unit_points - 0.5) > 0.5).any(axis=1)
    x = region.low + (region.high - region.low) * unit_points[is_outside][:900]
    y = rng.normal(task.source.formula(x), task.relative_noise * target_std)
    return x[np.isfinite(y)], y[np.isfinite(y)]


def evaluate_fit(task: Task, kind: str) -> tuple[dict, tuple, list]:
    """Return the fit's interval metrics, MAPIE's input, and the split model's errors by region."""
    samples, fitted = task.source.draw_samples(SEED), fit(task, kind, seed=SEED)
    regions = [
        (samples.inside.x, samples.holdout_y),
        sample_extrapolation_points(task, samples.target_std),
    ]
    metrics = {"kind": kind, "round-off": 1e-9 * samples.target_std}
    for name, (x, y) in zip(("in", "out"), regions, strict=True):
        low, high = fitted.predict_interval(x)
        metrics |= {
            name: np.mean((low <= y) & (y <= high)),
            f"{name} half": np.median(high - low) / 2,
            f"{name} best": np.quantile(compute_absolute_errors(fitted.predict(x), y), 0.9),
            f"{name} finite": np.isfinite(low).mean(),
        }
    horizon = find_horizon(fitted.predict, samples.horizon_probes, 0.1 * samples.target_std)
    metrics |= {"true": horizon.distance, "estimate": fitted.estimated_horizon}

    # Split conformal prediction trains on 80% of the rows, and calibrates on the rest.
    x, y = samples.train
    train_count = len(y) * 4 // 5
    columns = dict(zip(task.variables, x[:train_count].T, strict=True)) | {
        "target": y[:train_count]
    }
    unbounded = dict.fromkeys(task.variables, (-np.inf, np.inf))
    split_fit = fit(
        Task(data=columns, target="target", train=unbounded, holdout=0), kind, seed=SEED
    )
    errors = [compute_absolute_errors(split_fit.predict(x), y) for x, y in regions]
    peer_problem = split_fit.predict(x[train_count:])[:, None], y[train_count:], [[0.0]], SEED
    return metrics, peer_problem, errors


def summarize_fits(fits: list[dict]) -> list[float]:
    """Return a table row that aggregates the metrics of `fits`."""

    def get_column(key: str) -> np.ndarray:
        return np.array([metrics[key] for metrics in fits], dtype=float)

    def compute_median_ratio(numerator: str, denominator: str) -> float:
        floor = get_column("round-off")
        return np.median(
            np.maximum(get_column(numerator), floor) / np.maximum(get_column(denominator), floor)
        )

    horizons = get_column("true")
    ratios = (get_column("estimate") / horizons.clip(1e-9))[(horizons >= 0.02) & (horizons <= 0.25)]
    masks = (ratios > 1 / 3) & (ratios < 3), ratios > 2
    return [
        len(fits),
        get_column("in").mean(),
        compute_median_ratio("in half", "split half"),
        get_column("out").mean(),
        np.mean(get_column("out") >= 0.8),
        get_column("out finite").mean(),
        compute_median_ratio("out half", "out best"),
        get_column("split out").mean(),
        len(ratios),
        *(np.mean(mask) if len(mask) else None for mask in masks),
    ]


def measure_formula_tasks(python: str) -> None:
    """Print coverage and width by noise level and model kind. `python` runs MAPIE."""
    groups = {}
    for label, noise in (("clean", 0), ("noisy", RELATIVE_NOISE)):
        with Pool() as pool:
            results = pool.starmap(evaluate_fit, product(make_tasks(noise), KINDS), 1)
        peer_fits = run_peer_fits(python, "mapie", [problem for _, problem, _ in results])
        groups[label] = [
            metrics | {"split half": half_width, "split out": np.mean(errors[1] <= half_width)}
            for (metrics, _, errors), ((half_width,), _) in zip(results, peer_fits, strict=True)
        ]
    groups["all"] = groups["clean"] + groups["noisy"]
    for kind in KINDS:
        groups[kind] = [metrics for metrics in groups["all"] if metrics["kind"] == kind]
    header = [
        "", "fits", "in range", "x MAPIE's width", "outside", "fits with 80%", "finite",
        "x best width", "MAPIE outside", "horizons", "within 3x", "over 2x",
    ]  # fmt: skip
    print_table(header, [[label, *summarize_fits(fits)] for label, fits in groups.items()])


if __name__ == "__main__":
    measure_formula_tasks(sys.argv[1])

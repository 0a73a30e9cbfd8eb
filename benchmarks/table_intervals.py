"""90% intervals, `trusted` and `auto` beyond the edge of real tables, beside MAPIE.

Usage: table_intervals.py PYTHON DIRECTORY [named]. PYTHON is the interpreter of an environment with
MAPIE. DIRECTORY holds numeric CSV files, each with its target last. With `named`, the task states
the side that is held out. Each table takes about 40 seconds of CPU.

From up to 1,000 rows, the top fifth and then the bottom fifth of one input are held out: the input
with the largest absolute Spearman correlation with the target, among those with six or more values.
"""

import sys
from collections.abc import Iterator
from multiprocessing import Pool
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import pandas as pd
from timing import print_table, run_peer_fits

from approxbench import FittedModel, Task, fit
from approxbench.core.arrays import compute_interval_scores, compute_rms

INTERVAL_MODELS = ("forest", "gp", "auto")
PEER_MODELS = ("forest", "gp", "poly", "spline", "boosting")  # `auto` is compared with their best
LEVEL = 0.9


class Split(NamedTuple):
    """The rows of one table: for training, held out in range, and held out beyond one side."""

    name: str
    train: pd.DataFrame
    inside: pd.DataFrame
    outside: pd.DataFrame
    extrapolate: dict[str, tuple[float, float]] | None


def iter_splits(path: Path, is_named: bool) -> Iterator[Split]:
    """Yield the two splits of the table at `path`."""
    table = pd.read_csv(path).astype(float)
    table = table.sample(min(len(table), 1000), random_state=0)
    correlations = table.corr("spearman").iloc[:-1, -1].abs()
    name = correlations[table.nunique().iloc[:-1] >= 6].idxmax()
    for sign, label in ((1, "top"), (-1, "bottom")):
        values = sign * table[name]
        threshold = values.quantile(0.8)
        is_outside = (
            values > threshold if (values > threshold).mean() >= 0.05 else values >= threshold
        )
        inner, outside = table[~is_outside], table[is_outside]
        extrapolate = {
            name: (-np.inf, outside[name].max()) if sign < 0 else (outside[name].min(), np.inf)
        }
        count = len(inner) // 6
        yield Split(
            f"{path.stem} {label}",
            inner[count:],
            inner[:count],
            outside,
            extrapolate if is_named else None,
        )


def fit_rows(split: Split, rows: pd.DataFrame, model: str) -> FittedModel:
    """Fit `model` to `rows`, in a task that also has the outside rows if their side is named."""
    *inputs, target = rows
    data = pd.concat([rows, split.outside]) if split.extrapolate else rows
    task = Task(data=data, inputs=inputs, target=target, holdout=0, extrapolate=split.extrapolate)
    return fit(task, model)


def measure_split(split: Split) -> list[dict]:
    """Return the metrics of each interval model, with the inputs that MAPIE needs."""
    y, y_inside = (rows.iloc[:, -1].to_numpy() for rows in (split.outside, split.inside))
    fits = {
        model: fit_rows(split, split.train, model) for model in {*INTERVAL_MODELS, *PEER_MODELS}
    }
    errors = {model: np.abs(fitted.predict(split.outside) - y) for model, fitted in fits.items()}
    best_rmse = min(compute_rms(errors[model]) for model in PEER_MODELS)
    results = []
    for model in INTERVAL_MODELS:
        low, high = fits[model].predict_interval(split.outside, LEVEL)
        inside_low, inside_high = fits[model].predict_interval(split.inside, LEVEL)
        is_covered = np.isfinite(low) & (low <= y) & (y <= high)
        # Split conformal prediction trains on 80% of the rows, and calibrates on the rest.
        calibration = split.train[: len(split.train) // 5]
        split_fit = fit_rows(split, split.train[len(calibration) :], model)
        peer_x = split_fit.predict(calibration)[:, None]
        results.append({
            "model": model,
            "split": split.name,
            "covered": is_covered.mean(),
            "finite": np.isfinite(low).mean(),
            "width": np.median(high - low) / (2 * np.quantile(errors[model], LEVEL)),
            "in range": np.mean((inside_low <= y_inside) & (y_inside <= inside_high)),
            "score": compute_interval_scores(low, high, y, LEVEL).mean(),
            "trusted": is_covered[fits[model].trusted(split.outside)],
            "trusted inside": fits[model].trusted(split.inside).mean(),
            "rmse": compute_rms(errors[model]) / best_rmse,
            "peer problem": (peer_x, calibration.iloc[:, -1], [[0.0]], 0),
            "peer residuals": y - split_fit.predict(split.outside),
        })  # fmt: skip
    return results


def summarize_results(results: list[dict], python: str) -> dict[str, float]:
    """Return the aggregated metrics of one model. `python` runs MAPIE."""
    table = pd.DataFrame(results)
    print(f"the worst RMSE of {table['model'][0]} is on {table['split'][table['rmse'].idxmax()]}")
    peer_fits = run_peer_fits(python, "mapie", list(table["peer problem"]))
    pairs = [
        (fit[0], residuals)
        for fit, residuals in zip(peer_fits, table["peer residuals"], strict=True)
    ]
    peer_scores = [compute_interval_scores(-half, half, y, LEVEL).mean() for half, y in pairs]
    return {
        "splits": len(table),
        **table[["covered", "finite", "in range"]].mean(),
        "x ideal width": table["width"].median(),
        "MAPIE covers": np.mean([np.mean(np.abs(y) <= half) for half, y in pairs]),
        "MAPIE's score over ours": geometric_mean(peer_scores / table["score"]),
        "trusted inside": table["trusted inside"].mean(),
        "trusted outside": table["trusted"].map(len).sum() / table["peer residuals"].map(len).sum(),
        "of those covered": np.concatenate(list(table["trusted"])).mean(),
        "x best RMSE": geometric_mean(table["rmse"]),
        "worst": table["rmse"].max(),
    }


def main(python: str, directory: str, *options: str) -> None:
    """Print a column of metrics for each model."""
    paths = sorted(Path(directory).glob("*.csv"))
    splits = [split for path in paths for split in iter_splits(path, "named" in options)]
    with Pool() as pool:
        results = [result for batch in pool.map(measure_split, splits, 1) for result in batch]
    columns = [
        summarize_results([result for result in results if result["model"] == model], python)
        for model in INTERVAL_MODELS
    ]
    print_table(
        ["", *INTERVAL_MODELS], [[key, *(column[key] for column in columns)] for key in columns[0]]
    )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Computing the arrays that a run's figures plot, so that a report needs no refit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...backends.interfaces import FitResult, predict_in_batches
from ...core.arrays import Array, Points, compute_absolute_errors, compute_rms
from ...core.columns import Frame, factorize_column, is_categorical, to_float_array
from ...core.horizon_probes import PROBE_DISTANCES
from ...core.samples import Samples
from ...results.metrics.evaluation import Evaluation, UncertaintyEstimates
from ..tasks.sources import Source

_MAX_SLICES = 12
_MAX_UNITS = 256
_SURFACE_GRID_SIZE = 41
_MAX_CURVE_POINTS = 2000
# Slices avoid the center of the training box, where products of variables would all vanish.
_SLICE_POSITION = 0.65


def capture_figure_data(
    fitted: FitResult, source: Source, evaluation: Evaluation, seed: int
) -> dict[str, Any]:
    """Return the arrays and scalars of one output's `.npz` file, by name."""
    samples = evaluation.samples
    # A formula is plotted as a curve. Any other target is known only through its samples.
    max_count = 400 if source.formula else 5000
    regions = {"train": samples.train, "inside": samples.inside, "outside": samples.outside}
    plotted = {
        region: _sample_evenly(points, max_count) for region, points in regions.items() if points
    }
    arrays: dict[str, Any] = {"seed": seed}
    for region, (x, y) in plotted.items():
        arrays |= {f"{region}_x": x, f"{region}_y": y, f"{region}_fit": fitted.predict(x)}
    if isinstance(samples.train.x, np.ndarray):
        arrays |= _compute_region_data(fitted, source, samples)
    else:
        arrays |= _encode_frames({region: points.x for region, points in plotted.items()})
    if samples.horizon_probes:
        arrays["horizon_error"] = evaluation.horizon_threshold
    if uncertainty := evaluation.uncertainty:
        for region, (x, _) in plotted.items():
            arrays |= _compute_bars(uncertainty, x, region, arrays[f"{region}_fit"])
        arrays |= _compute_coverage_by_distance(evaluation, uncertainty)
        if "slice_x" in arrays:
            x = _build_slice_points(arrays["slice_x"], arrays["slice_through"])
            arrays |= _compute_bars(uncertainty, x, "slice", arrays["slice_fit"])
    for step, snapshot in fitted.network.iter_snapshots() if fitted.network else ():
        arrays.setdefault("curve_steps", []).append(step)
        for region in ("train", "outside"):
            if points := regions[region]:
                x, y = _sample_evenly(points, _MAX_CURVE_POINTS)
                predictions = predict_in_batches(snapshot, fitted.transform_inputs(x))
                arrays.setdefault(f"curve_{region}", []).append(
                    compute_rms(compute_absolute_errors(predictions, y))
                )
    return arrays


def _compute_bars(
    uncertainty: UncertaintyEstimates, x: Any, prefix: str, predictions: Array
) -> dict[str, Array]:
    """Return the intervals' half-widths, and the offsets of their centers from `predictions`."""
    low, high = np.reshape(uncertainty.bounds(x), (2, *predictions.shape))
    with np.errstate(invalid="ignore"):
        offsets = np.nan_to_num((low + high) / 2 - predictions)
    return {f"{prefix}_bar": (high - low) / 2, f"{prefix}_bar_offset": offsets}


def _compute_region_data(fitted: FitResult, source: Source, samples: Samples) -> dict[str, Array]:
    """Return the slices, surfaces and errors by distance of a task with numeric inputs."""
    train_box = _compute_finite_bounds(source.train.low, source.train.high, samples.train.x)
    outer_box = train_box  # encloses the training and extrapolation regions
    if source.extrapolate and samples.outside:
        outer_box = _merge_bounds(
            train_box,
            _compute_finite_bounds(
                source.extrapolate.low, source.extrapolate.high, samples.outside.x
            ),
        )
    arrays = {"train_box": train_box} | _compute_slices(fitted, source, train_box, outer_box)
    if len(source.variables) == 2:
        arrays |= _compute_surfaces(fitted, source, train_box, outer_box)
    return arrays | _compute_error_by_distance(fitted, source, samples, train_box)


def _encode_frames(frames: Mapping[str, Frame]) -> dict[str, Array]:
    """Return each region's inputs as floats, with categories as indices into `labels_{axis}`."""
    arrays = {f"{region}_x": np.empty(frame.shape) for region, frame in frames.items()}
    for axis, name in enumerate(frames["train"]):
        columns = [frame[name] for frame in frames.values()]
        if is_categorical(frames["train"][name]):
            texts = [np.take(levels, codes) for codes, levels in map(factorize_column, columns)]
            arrays[f"labels_{axis}"] = labels = np.unique(np.concatenate(texts))
            columns = [np.searchsorted(labels, text).astype(np.float64) for text in texts]
        else:
            columns = list(map(to_float_array, columns))
        for region, column in zip(frames, columns, strict=True):
            arrays[f"{region}_x"][:, axis] = column
    return arrays


def _compute_finite_bounds(low: Array, high: Array, x: Array) -> Array:
    """Return bounds of shape (2, inputs), with each infinite bound replaced by that of `x`."""
    box = np.where(np.isfinite([low, high]), [low, high], [x.min(axis=0), x.max(axis=0)])
    box[1] += box[0] == box[1]  # a constant input gets a width of 1
    return box


def _merge_bounds(box: Array, other: Array) -> Array:
    return np.array([np.minimum(box[0], other[0]), np.maximum(box[1], other[1])])


def _sample_evenly(points: Points, max_count: int) -> Points:
    if len(points.y) <= max_count:
        return points
    rows = np.linspace(0, len(points.y) - 1, max_count).astype(int)
    return Points(points.x.take(rows, axis=0), points.y[rows])


def _evaluate_target(source: Source, x: Array) -> Array:
    return source.formula(x) if source.formula else np.full(len(x), np.nan)


def _compute_slices(
    fitted: FitResult, source: Source, train_box: Array, outer_box: Array
) -> dict[str, Array]:
    """Return the target and the predictions along each input, with the other inputs fixed."""
    widths = train_box[1] - train_box[0]
    near_box = train_box + np.outer([-0.2, 0.2], widths)
    if source.formula and source.extrapolate and len(widths) == 1:
        # Extend both sides, since the horizon may lie on either.
        outer_box = _merge_bounds(outer_box, train_box + np.outer([-0.5, 0.5], widths))
    elif source.extrapolate or not source.formula:
        near_box = near_box.clip(outer_box[0], outer_box[1])  # inputs beyond it may be invalid
    grids = [
        np.linspace(near_box[0], near_box[1], 300),
        np.linspace(outer_box[0], outer_box[1], 150),
    ]
    axis_values = np.sort(np.vstack(grids), axis=0).T[:_MAX_SLICES]
    base_point = train_box[0] + _SLICE_POSITION * widths
    x = _build_slice_points(axis_values, base_point)
    arrays = {
        "near": near_box[:, 0],
        "slice_x": axis_values,
        "slice_through": base_point,
        "slice_target": _evaluate_target(source, x).reshape(axis_values.shape),
        "slice_fit": fitted.predict(x).reshape(axis_values.shape),
    }
    decomposition = fitted.decomposition
    if decomposition and 0 < decomposition.unit_count <= _MAX_UNITS:
        with np.errstate(all="ignore"):
            first_slice = fitted.transform_inputs(x[: axis_values.shape[1]])
            arrays["units"] = decomposition.compute_contributions(first_slice)
            arrays["bias"] = np.array(decomposition.bias)
    return arrays


def _build_slice_points(axis_values: Array, base_point: Array) -> Array:
    """Return copies of `base_point` in which input i takes each value of `axis_values[i]`."""
    x = np.tile(base_point, (*axis_values.shape, 1))
    x[range(len(axis_values)), :, range(len(axis_values))] = axis_values
    return x.reshape(-1, len(base_point))


def _compute_coverage_by_distance(
    evaluation: Evaluation, uncertainty: UncertaintyEstimates
) -> dict[str, Array]:
    """Return rows of (mean distance, coverage, fraction of infinite prediction intervals).

    There is one row for the points in range, and one for each distance bin outside.
    """
    rows = []
    if inside := evaluation.intervals_inside:
        rows.append([0, inside.coverage, inside.infinite_share])
    intervals, outside = evaluation.intervals_outside, evaluation.samples.outside
    if intervals and outside:
        distances = uncertainty.support_distances(outside.x)
        order = distances.argsort()[: np.isfinite(distances).sum()]
        bins = np.array_split(order, min(1 + len(order) // 10, 16)) if len(order) else []
        columns = distances, intervals.is_covered, intervals.is_infinite
        rows += [[column[indices].mean() for column in columns] for indices in bins]
    return {"coverage": np.array(rows)} if rows else {}


def _compute_surfaces(
    fitted: FitResult, source: Source, train_box: Array, outer_box: Array
) -> dict[str, Array]:
    """Return the target and the predictions on a grid over each box, for two inputs."""
    axes = np.array(
        [np.linspace(low, high, _SURFACE_GRID_SIZE).T for low, high in (train_box, outer_box)]
    )
    grids = np.array([np.stack(np.meshgrid(*pair, indexing="ij"), axis=-1) for pair in axes])
    x = grids.reshape(-1, 2)
    return {
        "surface_axes": axes,
        "surface_target": _evaluate_target(source, x).reshape(grids.shape[:-1]),
        "surface_fit": fitted.predict(x).reshape(grids.shape[:-1]),
    }


def _compute_error_by_distance(
    fitted: FitResult, source: Source, samples: Samples, train_box: Array
) -> dict[str, Array]:
    """Return the maximum error against distance from `train_box`, in units of its width."""
    if probes := samples.horizon_probes:
        subset = slice(2, None, 5)
        max_errors = probes.compute_errors(fitted.predict, subset).max(axis=1)
        max_errors[~np.isfinite(probes.y_true[subset]).any(axis=1)] = np.nan
        return {"distance": PROBE_DISTANCES[subset], "distance_error": max_errors}
    if not samples.outside:
        return {}
    x, y = _sample_evenly(samples.outside, _MAX_CURVE_POINTS)
    distances = (source.train.compute_distances(x) / (train_box[1] - train_box[0])).max(axis=1)
    bins = np.array_split(distances.argsort(), min(len(y), 40))
    errors = compute_absolute_errors(fitted.predict(x), y)
    return {
        "distance": np.array([distances[indices].max() for indices in bins]),
        "distance_error": np.array([errors[indices].max() for indices in bins]),
    }

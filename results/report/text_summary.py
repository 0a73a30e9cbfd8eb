"""Prose summaries of one task's results."""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import cast

from ...core.samples import HORIZON_TOLERANCE
from ..metrics.metric import Metric
from ..metrics.registry import (
    ESTIMATED_HORIZON,
    EXTRAPOLATION_NRMSE,
    EXTRAPOLATION_RMSE,
    FIT_SECONDS,
    HORIZON,
    INTERPOLATION_NRMSE,
    INTERPOLATION_RMSE,
)
from ..records import CaseRecord, deduplicate_backends
from .document import Block, BulletList, Heading, Paragraph
from .highlighting import MAX_TIE_RATIO, find_best_indices
from .tables import format_number, format_quantity, is_lower_bound

_MAX_LISTED_NAMES = 3
_MAX_LISTED_HORIZONS = 6

CasesByModel = dict[str, CaseRecord]


def build_task_summary(cases: Sequence[CaseRecord]) -> list[Block]:
    """Return a paragraph on the best models in range and outside it, and on their fit times."""
    models = {
        name: case
        for name, case in deduplicate_backends(cases).items()
        if not (case.is_reference or case.may_have_seen_rows)
    }
    if not models:
        return []
    interpolation, best_inside = _summarize_interpolation(models)
    extrapolation, best_outside = _summarize_extrapolation(models)
    horizon, best_horizon = _summarize_horizon(models)
    outside = "; ".join(filter(None, [extrapolation, horizon]))
    text = f"Outside, {outside}." if outside else "Nothing was measured outside."
    best_names = dict.fromkeys(filter(None, [best_inside, best_outside, best_horizon]))
    fit_times = [
        f"{fit_time} for {name}"
        for name in best_names or list(models)[:_MAX_LISTED_NAMES]
        if (fit_time := _format_min_fit_time(models[name], cases))
    ]
    text += f" A fit takes {_join_items(fit_times)}." if fit_times else ""
    return [Paragraph(f"{interpolation} {text}")]


def _find_best_models(models: CasesByModel, metric: Metric) -> list[str]:
    """Return the names of the models that the table highlights for `metric`, best first."""
    names = [list(models)[index] for index in find_best_indices(list(models.values()), metric)]
    return sorted(names, key=lambda name: metric.sign * (models[name].compute_median(metric) or 0))


def _summarize_interpolation(models: CasesByModel) -> tuple[str, str | None]:
    """Return a sentence on in-range accuracy, and the best model's name, if there is one."""
    metric = next(iter(models.values())).primary_metric
    region = "In range" if metric is INTERPOLATION_RMSE else "On its own training rows"
    if not (best_names := _find_best_models(models, metric)):
        return f"{region}, no model is reliably better than predicting the training mean.", None
    best, *tied = best_names
    rmse = _format_rmse(models[best], metric, INTERPOLATION_NRMSE)
    if len(models) == 1:
        return f"{region}, {best} has an RMSE of {rmse}.", best
    ties = f"; {_join_items(tied)} cannot be told from it" if tied else ""
    return f"{region}, {best} is the most accurate, with an RMSE of {rmse}{ties}.", best


def _summarize_extrapolation(models: CasesByModel) -> tuple[str, str | None]:
    """Return a clause on extrapolation error, and the best model's name if it is usable."""
    if not any(case.get_values_by_seed(EXTRAPOLATION_RMSE) for case in models.values()):
        return "", None
    if not (best_names := _find_best_models(models, EXTRAPOLATION_RMSE)):
        return "no model is reliably better than the training mean over the task's range", None
    best = best_names[0]
    case = models[best]
    rmse = _format_rmse(case, EXTRAPOLATION_RMSE, EXTRAPOLATION_NRMSE)
    nrmse = case.compute_median(EXTRAPOLATION_NRMSE) or 0
    if nrmse < cast(float, case.task_settings.get("horizon_tolerance", HORIZON_TOLERANCE)):
        return f"{best} can be used over the task's range, with an RMSE of {rmse}", best
    if nrmse < MAX_TIE_RATIO * (case.compute_median(INTERPOLATION_NRMSE) or 0):
        return f"{best} does best, and about as well as in range, with an RMSE of {rmse}", best
    return f"no model holds over the task's range: the best, {best}, is off by {rmse}", None


def _summarize_horizon(models: CasesByModel) -> tuple[str, str | None]:
    """Return a clause on the longest horizon, measured or else estimated, and its model's name."""
    is_measured = any(case.get_values_by_seed(HORIZON) for case in models.values())
    metric = HORIZON if is_measured else ESTIMATED_HORIZON
    prefix = "" if is_measured else "judged from the training rows, "
    horizons = {
        name: horizon
        for name, case in models.items()
        if (horizon := case.compute_median(metric)) is not None
    }
    if not horizons:
        return "", None
    best = max(horizons, key=horizons.__getitem__)
    if not horizons[best]:
        return f"{prefix}{'every' if len(horizons) > 1 else 'the'} fit fails at the edge", None
    is_censored = horizons[best] == metric.ceiling or is_lower_bound(models[best], metric)
    distance = ("at least " if is_censored else "") + format_number(horizons[best], 2)
    tied = [name for name, horizon in horizons.items() if horizon == horizons[best]]
    suffix = ", which is the furthest" if len(tied) < len(horizons) else ""
    # An estimate cannot separate noise from a poor fit, so it describes only the error's growth.
    claim = (
        f"{_join_items(tied)} {'stays' if len(tied) == 1 else 'stay'} good"
        if is_measured
        else f"the error of {_join_items(tied)} rises by less than the tolerance"
    )
    return f"{prefix}{claim} to {distance} training widths past the edge{suffix}", best


def _format_rmse(case: CaseRecord, rmse_metric: Metric, nrmse_metric: Metric) -> str:
    text = format_number(case.compute_median(rmse_metric) or 0)
    nrmse = case.compute_median(nrmse_metric) or 0
    return (
        f"{text} ({format_number(100 * nrmse, 2)}% of the target's spread)"
        if nrmse > 1e-5
        else text
    )


def _format_min_fit_time(case: CaseRecord, cases: Sequence[CaseRecord]) -> str:
    """Format the fit time of the model of `case` on its fastest backend among `cases`."""
    times = {
        other.backend: seconds
        for other in cases
        if (other.model, other.test) == (case.model, case.test)
        and (seconds := other.compute_median(FIT_SECONDS)) is not None
    }
    if not times:
        return ""
    backend = min(times, key=times.__getitem__)
    suffix = f" on {backend}" if len(times) > 1 else ""
    return format_quantity(times[backend], FIT_SECONDS) + suffix


def _join_items(items: Sequence[str]) -> str:
    """Join `items` as in "a, b and c", or "a, b and 3 others" if there are too many."""
    if len(items) > _MAX_LISTED_NAMES:
        items = [*items[: _MAX_LISTED_NAMES - 1], f"{len(items) - _MAX_LISTED_NAMES + 1} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def build_error_analysis_section(cases: Sequence[CaseRecord]) -> list[Block]:
    """Return a list of each model's worst direction, per-axis horizons and worst in-range point."""
    describers = _describe_worst_direction, _describe_axis_horizons, _describe_worst_point
    descriptions = {
        name: "; ".join(filter(None, (describe(case) for describe in describers)))
        for name, case in deduplicate_backends(cases).items()
    }
    items = [f"{name}: {text}." for name, text in descriptions.items() if text]
    return [Heading("Where each fit fails", 3), BulletList(items)] if items else []


def _describe_worst_direction(case: CaseRecord) -> str:
    counts = Counter(run.horizon_direction for run in case.runs)
    direction, seed_count = counts.most_common(1)[0]
    failure = "fails first" if case.compute_median(HORIZON) else "already fails at the edge, worst"
    frequency = f", on {seed_count} of {len(case.runs)} seeds" if len(counts) > 1 else ""
    return f"{failure} towards {direction}{frequency}" if direction else ""


def _describe_axis_horizons(case: CaseRecord) -> str:
    horizons = {
        direction: median(run.horizons[direction] for run in case.runs if direction in run.horizons)
        for direction in case.runs[0].horizons
    }
    items = [
        f"{direction} {format_quantity(horizons[direction], HORIZON)}"
        for direction in sorted(horizons, key=horizons.__getitem__)[:_MAX_LISTED_HORIZONS]
    ]
    label = "shortest horizons" if len(horizons) > _MAX_LISTED_HORIZONS else "horizons"
    return f"{label} along one variable: {', '.join(items)}" if items else ""


def _describe_worst_point(case: CaseRecord) -> str:
    if (error := case.runs[0].worst_error) is None:
        return ""
    point = ", ".join(
        f"{name} = {value if isinstance(value, str) else format_number(value, 5)}"
        for name, value in case.runs[0].worst_inputs.items()
    )
    return f"largest error in range {format_number(error)}, on seed 0 at {point}"

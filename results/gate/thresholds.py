"""Checks of the `at_most` and `at_least` limits, which need no baseline."""

from collections.abc import Iterator
from math import inf
from statistics import median

from ..metrics.metric import Metric
from ..metrics.registry import METRICS
from ..records import CaseRecord
from .regression import OUTLIER_FACTOR


def iter_threshold_violations(case: CaseRecord) -> Iterator[str]:
    """Yield a message for each limit of `case.gate` that `case` violates."""
    if case.status == "skipped" and not case.gate.may_skip:
        yield f"has a limit, but every case of its [[gate]] is skipped: {case.reason}"
    elif case.status == "ok":
        for limits, sign in ((case.gate.at_most, 1), (case.gate.at_least, -1)):
            for key, limit in limits.items():
                yield from _check_limit(case, METRICS[key], limit, sign)


def _check_limit(case: CaseRecord, metric: Metric, limit: float, sign: int) -> Iterator[str]:
    """Yield at most one violation of `limit`, a maximum if `sign` is 1 or a minimum if -1."""
    key, seed_count = metric.key, len(case.runs)
    requirement = f"and must be {'at most' if sign > 0 else 'at least'} {limit:g}"
    outlier_count = sum(
        value > OUTLIER_FACTOR * limit for value in case.get_values_by_seed(metric).values()
    )
    if (value := case.compute_median(metric)) is None:
        cause = "no seed was timed" if metric.is_time else "it does not apply to this task"
        yield f"{key} has a limit, but is null: {cause}"
    elif non_finite_count := case.count_non_finite_seeds(metric):
        yield f"{key} is not finite on {non_finite_count} of {seed_count} seeds, {requirement}"
    elif sign * value > sign * limit:
        yield f"{key} is {value:.4g}, {requirement}"
    elif sign < 0 and (coverage := _compute_finite_coverage(case, metric)) < limit:
        yield (
            f"{key} is {coverage:.4g} once infinite intervals count as misses, {requirement}; to "
            "allow some, limit their share too"
        )
    elif sign > 0 and metric.unit in ("target", "ratio") and 4 * outlier_count >= seed_count:
        # The median error hides outliers in up to half of the seeds.
        yield (
            f"{key} is over {OUTLIER_FACTOR * limit:g} on {outlier_count} of {seed_count} seeds, "
            f"{requirement}"
        )


def _compute_finite_coverage(case: CaseRecord, metric: Metric) -> float:
    """Return the median coverage, counting infinite intervals as not covering.

    Return infinity if `metric` is not a coverage, or infinite intervals have their own limit.
    """
    fraction_metric = metric.infinite_fraction_metric
    if not fraction_metric or fraction_metric.key in case.gate.at_most:
        return inf
    infinite_fractions = case.get_values_by_seed(fraction_metric)
    return median(
        coverage - infinite_fractions[seed]
        for seed, coverage in case.get_values_by_seed(metric).items()
    )

"""Classifying one metric's change as worse, undecided, better or unchanged."""

from dataclasses import replace
from math import log
from typing import Literal

from ...core.arrays import Array
from ..metrics.metric import Metric
from ..metrics.significance import MeanLogRatio, compute_clipped_exp
from ..run_record import Record
from .extra_seeds import can_decide_with_more_seeds, estimate_change
from .regression import PairedSample

# With unchanged code, a change passes if its p-value under random variation is above this.
_VARIATION_ALPHA = 0.001

Outcome = Literal["worse", "undecided", "better", "unchanged"]


class MetricComparison(Record):
    """The change in one metric of one case. Ratios are new over old."""

    metric: str
    outcome: Outcome
    regression_reason: str | None  # the evidence, if `outcome` is "worse"
    old_median: float
    new_median: float
    ratio: float
    confidence_interval: tuple[float, float]
    min_detectable_ratio: float  # approximately the smallest change that would count as worse
    seed_count: int
    needs_more_seeds: bool = False  # fitting more seeds could decide the outcome


def classify_change(
    metric: Metric,
    medians: tuple[float, float],
    sample: PairedSample,
    all_new_logs: Array,
    varies_randomly: bool,
) -> MetricComparison:
    """Classify the change in `sample`. If it is inconclusive, use every seed in `all_new_logs`."""
    change, log_tolerance = sample.change, sample.log_tolerance
    reason = sample.find_regression_reason()
    is_inconclusive = not reason and _is_possible_regression(metric, change, log_tolerance)
    # A burst of load on the host slows consecutive seeds alike, so they are not independent.
    may_be_burst = bool(reason) and metric.is_time and varies_randomly and change.mean < log(2)
    seed_count = change.seed_count
    has_extra_seeds = len(all_new_logs) > seed_count > 2
    if has_extra_seeds and (is_inconclusive or may_be_burst):
        change, seed_count = estimate_change(sample.old, all_new_logs), len(all_new_logs)
        is_significant = may_be_burst or change.mean > change.compute_margin(sample.alpha)
        is_worse = is_significant and change.mean > log_tolerance
        reason = f"{seed_count} seeds confirm it" if is_worse else None
        is_inconclusive = not is_worse and _is_possible_regression(metric, change, log_tolerance)
    outcome: Outcome = "unchanged"
    if reason:
        outcome = "worse"
    elif is_inconclusive:
        if not (varies_randomly and change.mean <= change.compute_margin(_VARIATION_ALPHA)):
            outcome = "undecided"
    elif replace(sample, old=sample.new, new=sample.old).find_regression_reason():
        outcome = "better"
    # This includes a change within random variation, since more seeds may still show a regression.
    is_decidable = is_inconclusive and can_decide_with_more_seeds(
        sample.old, all_new_logs, log_tolerance, sample.alpha
    )
    sign = 1 if metric.infinite_fraction_metric else metric.sign
    low, high = (
        compute_clipped_exp(sign * change.mean + side * change.compute_margin()) for side in (-1, 1)
    )
    # The mean log ratio at which every seed would exceed the tolerance.
    unanimous_mean = log_tolerance + sample.change.mean - float(sample.log_ratios.min())
    min_detectable = max(log_tolerance, min(change.compute_margin(sample.alpha), unanimous_mean))
    return MetricComparison(
        metric=metric.key,
        outcome=outcome,
        regression_reason=reason,
        old_median=medians[0],
        new_median=medians[1],
        ratio=compute_clipped_exp(sign * change.mean),
        confidence_interval=(low, high),
        min_detectable_ratio=compute_clipped_exp(sign * min_detectable),
        seed_count=seed_count,
        needs_more_seeds=not has_extra_seeds and (may_be_burst or is_decidable),
    )


def _is_possible_regression(metric: Metric, change: MeanLogRatio, log_tolerance: float) -> bool:
    """Return whether the mean exceeds `log_tolerance`, or a doubled error cannot be excluded."""
    could_have_doubled = change.mean + change.compute_margin() > log(2) + log_tolerance
    return change.mean > log_tolerance or (
        could_have_doubled and change.seed_count > 1 and not metric.is_time
    )

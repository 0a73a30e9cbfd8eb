"""Selecting the cells of a table column to highlight as the best."""

from collections.abc import Sequence
from math import log
from statistics import median

from ..metrics.metric import Metric
from ..metrics.significance import LOG_RATIO_EPSILON, TINY, MeanLogRatio
from ..records import CaseRecord

# Without this bound, a case with a few high-variance seeds would tie with any other case.
MAX_TIE_RATIO = 1.5


def find_best_indices(cases: Sequence[CaseRecord], metric: Metric) -> list[int]:
    """Return the indices of the best case on `metric`, and of those statistically tied with it."""
    medians = {
        index: value
        for index, case in enumerate(cases)
        if not (case.is_reference or case.may_have_seen_rows)
        and (value := case.compute_median(metric)) is not None
    }
    if not medians:
        return []
    best = cases[min(medians, key=lambda index: metric.sign * medians[index])]
    return [
        index
        for index, value in medians.items()
        if (value > 0 or not metric.higher_is_better)
        and not cases[index].is_no_better_than_mean(metric)
        and not cases[index].count_non_finite_seeds(metric)
        and _is_tied(cases[index], best, metric)
    ]


def _is_tied(case: CaseRecord, best: CaseRecord, metric: Metric) -> bool:
    """Return whether `case` is near `best`, and not worse by a t-test paired by seed."""
    values, best_values = case.get_values_by_seed(metric), best.get_values_by_seed(metric)
    floors = case.compute_precision_floors(metric)

    def compute_log_ratio(value: float, best_value: float, floor: float) -> float:
        """Return a log ratio that is positive if `value` is worse than `best_value`."""
        if metric.higher_is_better:
            value, best_value, floor = best_value, value, 0.0
        log_ratio = log(max(value, floor, TINY)) - log(max(best_value, floor, TINY))
        return log_ratio if abs(log_ratio) > LOG_RATIO_EPSILON else 0.0

    log_ratio_of_medians = compute_log_ratio(
        *(median(by_seed.values()) for by_seed in (values, best_values, floors))
    )
    shared_seeds = values.keys() & best_values.keys()
    if not 0 < log_ratio_of_medians <= log(MAX_TIE_RATIO) or len(shared_seeds) < 2:
        return log_ratio_of_medians <= 0
    paired = MeanLogRatio.from_log_ratios(
        [compute_log_ratio(values[seed], best_values[seed], floors[seed]) for seed in shared_seeds]
    )
    return paired.mean <= paired.compute_margin()

"""Estimating a change with more seeds than the baseline has.

The additional seeds have no counterpart in the baseline, so they cannot be paired. They enter
through the regression estimator of double sampling (Cochran, Sampling Techniques, chapter 12).
"""

from math import sqrt

import numpy as np

from ...core.arrays import Array
from ..metrics.significance import MeanLogRatio

SEED_MULTIPLIER = 4  # an undecided case is fitted with this many times its baseline's seeds

_MIN_PAIRED_SEED_COUNT = 5


def estimate_change(old: Array, new: Array, seed_count: int | None = None) -> MeanLogRatio:
    """Return mean(new) - mean(old), where `new` starts with the seeds of `old` and has more.

    With `seed_count`, the standard error is projected for that many values of `new`.
    """
    paired = new[: len(old)]
    slope = float(np.cov(old, paired)[0, 1] / paired.var(ddof=1)) if np.ptp(paired) else 0.0
    old_mean = old.mean() + slope * (new.mean() - paired.mean())
    baseline_variance = (old - slope * paired).var(ddof=2) / len(old)
    run_variance = (1 - slope) ** 2 * new.var(ddof=1) / (seed_count or len(new))
    return MeanLogRatio(
        float(new.mean() - old_mean), sqrt(baseline_variance + run_variance), len(old)
    )


def can_decide_with_more_seeds(old: Array, new: Array, log_tolerance: float, alpha: float) -> bool:
    """Return whether more seeds could plausibly confirm the change, or bring it within tolerance.

    More seeds do not help if most of the uncertainty comes from the baseline's seeds, `old`.
    """
    if len(old) < _MIN_PAIRED_SEED_COUNT or len(new) > len(old):
        return False
    current = estimate_change(old, new)
    projected = estimate_change(old, new, SEED_MULTIPLIER * len(old))
    # Two standard deviations of the shift in the estimate that the additional seeds will cause.
    max_shift = 2 * sqrt(max(current.standard_error**2 - projected.standard_error**2, 0))
    could_pass = current.mean - max_shift <= log_tolerance
    return could_pass or current.mean + max_shift > projected.compute_margin(alpha)

"""Regression tests for one metric, on its old and new values paired by seed.

Every test is monotone: if a seed exceeds the tolerance, making it worse cannot make the case pass.
"""

from dataclasses import dataclass
from math import log

import numpy as np

from ...core.arrays import Array
from ..metrics.significance import LOG_RATIO_EPSILON, MeanLogRatio, compute_t_quantile

OUTLIER_FACTOR = 10.0  # a seed is an outlier if it is this many times worse


@dataclass(frozen=True)
class PairedSample:
    """One metric's old and new logarithms by seed, signed so that higher is worse."""

    old: Array
    new: Array
    log_tolerance: float  # the largest log ratio that is not a regression
    alpha: float  # the significance level of the t-test
    min_outlier_count: int  # the number of outliers that rules out random variation
    unchanged_seed_count: int  # the number of seeds that gave an identical fit
    is_same_machine: bool  # the same CPU model and library versions

    @property
    def log_ratios(self) -> Array:
        """The log ratio of each seed, new over old, with rounding errors set to zero."""
        differences = self.new - self.old
        return np.where(np.abs(differences) > LOG_RATIO_EPSILON, differences, 0.0)

    @property
    def change(self) -> MeanLogRatio:
        return MeanLogRatio.from_log_ratios(self.log_ratios.tolist())

    def find_regression_reason(self) -> str | None:
        """Return the evidence of a regression beyond random variation, or None."""
        log_ratios, seed_count = self.log_ratios, len(self.old)
        if log_ratios.max() <= self.log_tolerance:
            return None
        if log_ratios.min() > self.log_tolerance:
            return (
                "every seed is past the tolerance" if seed_count > 1 else "no seed could change it"
            )
        outlier_margin = max(log(OUTLIER_FACTOR), self.log_tolerance)
        # Unchanged seeds show that the random draws are the same, so the other seeds changed for
        # a reason. But another CPU or library version can make a few fits diverge numerically.
        if 4 * self.unchanged_seed_count >= seed_count and (
            (self.is_same_machine and log_ratios.mean() > self.log_tolerance)
            or (log_ratios > outlier_margin).sum() >= 2 + 2 * (log_ratios < -outlier_margin).sum()
        ):
            return (
                f"{(log_ratios > self.log_tolerance).sum()} of {seed_count} seeds are past the "
                f"tolerance, and {self.unchanged_seed_count} are unchanged"
            )
        # Each outlier in the baseline requires another `min_outlier_count` new outliers.
        new_ranked = np.sort(self.new)[::-1][self.min_outlier_count - 1 :: self.min_outlier_count]
        thresholds = np.sort(self.old)[::-1][: len(new_ranked)] + outlier_margin
        if (exceeded := thresholds[new_ranked > thresholds]).size:
            return f"{(self.new > exceeded[0]).sum()} of {seed_count} seeds collapsed"
        t_statistic = _compute_max_t_statistic(log_ratios, self.log_tolerance)
        is_significant = t_statistic > compute_t_quantile(seed_count - 1, self.alpha)
        return "the paired t-test is significant" if is_significant else None


def _compute_max_t_statistic(log_ratios: Array, log_tolerance: float) -> float:
    """Return the maximum t statistic of the winsorized `log_ratios`, over upper caps.

    Only caps that keep the mean above `log_tolerance` are considered. Without a cap, one outlier
    would inflate the standard error and mask a regression in the other seeds.
    """
    if log_ratios.mean() <= log_tolerance:
        return 0.0
    log_ratios, count = np.sort(log_ratios), len(log_ratios)
    cumulative_sums = log_ratios.cumsum()
    capped_means = (cumulative_sums + np.arange(count)[::-1] * log_ratios) / count
    min_cap = np.interp(log_tolerance, capped_means, log_ratios)
    with np.errstate(all="ignore"):
        # The caps between adjacent log ratios at which t is stationary.
        stationary_caps = (log_ratios**2).cumsum() / cumulative_sums
        caps = np.append(log_ratios, stationary_caps).clip(min_cap)
        capped = np.minimum(log_ratios, caps[:, None])
        return float(np.nanmax(capped.mean(axis=1) / capped.std(axis=1, ddof=1)) * count**0.5)

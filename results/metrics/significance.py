"""Student's t-test on log ratios that are paired by seed."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import exp, inf, sqrt

DEFAULT_ALPHA = 0.025  # one side of a 95% interval
LOG_RATIO_EPSILON = 1e-5  # smaller log ratios are rounding: baselines store seven digits
TINY = 1e-300


@cache
def compute_t_quantile(degrees_of_freedom: int, alpha: float) -> float:
    """Return the quantile of Student's t with upper-tail probability `alpha`, by bisection."""
    import mpmath  # scipy.stats takes ten times as long to import

    def exceeds_quantile(log_t: float) -> bool:
        x = degrees_of_freedom / (degrees_of_freedom + exp(2 * log_t))
        return bool(mpmath.betainc(degrees_of_freedom / 2, 0.5, 0, x, regularized=True) < 2 * alpha)

    return exp(bisect(range(2**40), False, key=lambda i: exceeds_quantile(i / 2**35)) / 2**35)


@dataclass(frozen=True)
class MeanLogRatio:
    """The mean of per-seed log ratios, new over old, with its standard error."""

    mean: float
    standard_error: float
    seed_count: int

    @classmethod
    def from_log_ratios(cls, log_ratios: Sequence[float]) -> MeanLogRatio:
        """Compute the mean and standard error of `log_ratios`."""
        count = len(log_ratios)
        mean = sum(log_ratios) / count
        if count == 1:  # the variance is unknown, so only a change of zero is certain
            return cls(mean, inf if mean else 0.0, count)
        variance = sum((log_ratio - mean) ** 2 for log_ratio in log_ratios) / (count - 1)
        return cls(mean, sqrt(variance / count), count)

    def compute_margin(self, alpha: float = DEFAULT_ALPHA) -> float:
        """Return the margin of error of `mean` in a one-sided t-test at significance `alpha`."""
        if self.standard_error in (0, inf):
            return self.standard_error
        return compute_t_quantile(self.seed_count - 1, alpha) * self.standard_error


def compute_clipped_exp(value: float) -> float:
    """Return exp(`value`), clipped to about 1e300 to avoid overflow."""
    return exp(min(value, 690))

"""Statistical tests of whether a stochastic simulator still matches its cached values."""

from collections.abc import Callable, Iterable, Sequence
from math import log

import numpy as np

# Log likelihood ratios of one sign, between a shift (98% agree) and no shift (50% agree).
_AGREEMENT_LOG_RATIO, _DISAGREEMENT_LOG_RATIO = log(0.98 / 0.5), log(0.02 / 0.5)
_ACCEPT_THRESHOLD, _REJECT_THRESHOLD, _FINAL_REJECT_THRESHOLD = -2.5, 12.0, 6.0
_MAX_Z_SCORE, _MAX_REPEATS = 5, 8


def has_shifted(differences: Iterable[float], min_count: int) -> bool:
    """Apply Wald's sequential sign test to new minus stored values, at distinct points.

    Without a shift each sign is equally likely, whatever the noise's distribution. The test reads
    `min_count` differences, and then no more than it needs.
    """
    signs: list[float] = []
    log_ratio = 0.0
    for difference in differences:
        signs.append(np.sign(difference))
        majority_count = max(signs.count(1), signs.count(-1))
        log_ratio = (
            majority_count * _AGREEMENT_LOG_RATIO
            + (len(signs) - majority_count) * _DISAGREEMENT_LOG_RATIO
        )
        if len(signs) >= min_count and not _ACCEPT_THRESHOLD < log_ratio < _REJECT_THRESHOLD:
            break
    return log_ratio > _FINAL_REJECT_THRESHOLD


def is_outlier(
    stored_value: float, draw_values: Callable[[int], Sequence[float]], fallback_std: float
) -> bool:
    """Return whether `stored_value` is an outlier among the values from `draw_values(count)`.

    `fallback_std` replaces the standard deviation of a discrete output whose repeats are all equal.
    """
    for count in range(2, _MAX_REPEATS + 1):
        if len(values := draw_values(count)) < count:
            return count > 4
        if abs(stored_value - np.mean(values)) <= _MAX_Z_SCORE * (
            np.std(values, ddof=1) or fallback_std
        ):
            return False
    return True

"""The base-10 log transform of inputs that span several orders of magnitude."""

import numpy as np

from .arrays import Array

LogMask = tuple[bool, ...]  # whether each input is log-scaled; may be empty if none is


def from_log_scale(x: Array, log_mask: LogMask) -> Array:
    """Return `x` with each column in `log_mask` replaced by 10 to its power."""
    if not any(log_mask):
        return x
    with np.errstate(over="ignore"):
        return np.where(log_mask, 10.0 ** x.clip(-300, 300), x)


def to_log_scale(x: Array, log_mask: LogMask) -> Array:
    """Return `x` with each column in `log_mask` replaced by its base-10 logarithm."""
    return np.where(log_mask, np.log10(x.clip(1e-300)), x) if any(log_mask) else x

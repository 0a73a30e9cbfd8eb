"""Precision floors: the values below which an error is dominated by round-off."""

from .metric import PrecisionContext

_ROUND_OFF = {"float32": (1e-6, 3e-7), "float16": (1e-3, 1e-3), "bfloat16": (8e-3, 8e-3)}


def compute_inside_floor(context: PrecisionContext) -> float:
    """Return the precision floor of an absolute error in the training range."""
    std_fraction, rms_fraction = _get_relative_precision(context)
    return max(std_fraction * context.target_std, rms_fraction * context.target_rms)


def compute_outside_floor(context: PrecisionContext) -> float:
    """Return the precision floor of an absolute error outside the training range."""
    std_fraction, rms_fraction = _get_relative_precision(context)
    inside_floor = compute_inside_floor(context)
    # A fit that is exact in range still has round-off error, which extrapolation amplifies.
    if context.inside_rmse is not None and context.inside_rmse <= inside_floor:
        std_fraction = max(std_fraction, min(std_fraction * 1e5, 1e-4))
        rms_fraction = max(rms_fraction, 1e-12)
    variation = max(context.target_std, abs(context.outside_rms - context.target_rms))
    return max(inside_floor, std_fraction * variation, rms_fraction * context.outside_rms)


def _get_relative_precision(context: PrecisionContext) -> tuple[float, float]:
    """Return a run's round-off as fractions of the target's standard deviation and RMS.

    A constant offset in the target affects only the last digits of a prediction. If the target is
    standardized, the offset is added in float64, whatever the model's dtype.
    """
    std_fraction, rms_fraction = get_round_off(context.dtype)
    return std_fraction, get_round_off(None)[1] if context.is_standardized else rms_fraction


def get_round_off(dtype: str | None) -> tuple[float, float]:
    """Return the round-off of `dtype` as fractions of the target's standard deviation and RMS."""
    return _ROUND_OFF.get(dtype or "", (1e-12, 1e-14))

"""Standardization that makes scikit-learn estimators invariant to the units of their data."""

from typing import Any

from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def wrap_with_scalers(estimator: Any, *, scale_target: bool = False) -> Any:
    """Return a pipeline that standardizes the inputs, and the target if `scale_target` is true."""
    if scale_target:
        estimator = TransformedTargetRegressor(
            estimator, transformer=StandardScaler(), check_inverse=False
        )
    return make_pipeline(StandardScaler(), estimator)

"""A scikit-learn pipeline, guarded by a test. Run: pytest examples/test_estimator.py"""

import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from approxbench import ApproxFit, Task

WAVE = Task(name="wave", target="sin(3*x)", train=(-2, 2), extrapolate=(2, 4), noise=0.05)


@pytest.mark.parametrize("gamma", [1, 10])
def test_surrogate(approx_fit: ApproxFit, gamma: float) -> None:
    result = approx_fit(WAVE, make_pipeline(StandardScaler(), SVR(gamma=gamma)))
    assert result.interpolation_rmse < 0.1

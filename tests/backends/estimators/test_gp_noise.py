"""`gp` must not fit noise as signal."""

import numpy as np
import pytest

from approxbench.backends.estimators.gaussian_process import GaussianProcessRegressor

DESIGNS = {
    "scattered": lambda rng: rng.random((100, 2)),
    "repeated": lambda rng: rng.random((12, 2)).repeat(5, axis=0),
    "levels": lambda rng: np.linspace(0, 1, 6).repeat(8)[:, None],
    "clustered": lambda rng: rng.random((12, 2)).repeat(6, axis=0) + rng.normal(0, 0.003, (72, 2)),
}


@pytest.mark.parametrize("copy_count", [1, 2])
@pytest.mark.parametrize("design", DESIGNS)
def test_the_predictive_deviation_at_a_training_row_is_the_noise(design, copy_count):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = DESIGNS[design](rng)
        y = x.sum(axis=1) + rng.normal(0, 0.1, len(x))
        gp = GaussianProcessRegressor(random_state=0)
        gp.fit(x.repeat(copy_count, axis=0), y.repeat(copy_count))
        predictions, stds = gp.predict(x, return_std=True)
        assert np.median(stds) == pytest.approx(0.1, rel=0.4)
        assert np.std(predictions - x.sum(axis=1)) < 0.05


def test_holdout_residuals_leave_out_whole_groups():
    rng = np.random.default_rng(0)
    x, groups = rng.random((40, 2)), np.arange(40) % 4
    y = np.sin(4 * x[:, 0]) + rng.normal(0, 0.1, 40)
    gp = GaussianProcessRegressor("rbf", random_state=0).fit(x, y, groups)
    refit = GaussianProcessRegressor("rbf").fit(x[groups > 0], y[groups > 0], full_fit=gp)
    shuffled_groups = groups[np.random.default_rng(0).permutation(40)]
    residuals = gp.posterior_.compute_holdout_residuals(shuffled_groups)[shuffled_groups == 0]
    expected = (y - refit.predict(x))[groups == 0] / y.std()
    assert np.sort(residuals) == pytest.approx(np.sort(expected))

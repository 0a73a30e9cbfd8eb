"""The claims of docs/studies, checked on the five seeds of each built-in spec."""

from itertools import pairwise

import numpy as np
import pytest

from approxbench import Polynomial, fit
from approxbench.suite.api.run import execute_plan
from approxbench.suite.execution.options import RunOptions
from approxbench.suite.execution.run_plan import RunPlan
from approxbench.suite.spec import builtin
from approxbench.suite.spec.loading import load_spec


class Study:
    """Fits each case lazily, and only on its fastest backend, since all backends agree."""

    def __init__(self, name):
        cases = [
            case for case in load_spec(builtin.find_spec_paths()[name]) if not case.skip_reason
        ]
        self.name = name
        self._results = {}
        self._cases = {(case.task.label, case.model.label): case for case in cases}

    def __call__(self, model, task=None):
        case = self._cases[task or self.name, model]
        if case.id not in self._results:
            plan = RunPlan(RunOptions(workers=0))
            plan.add_cases([case], "")
            self._results[case.id] = execute_plan(plan, progress=False).cases[0]
        return self._results[case.id]

    def get_seed_metrics(self, model, key="interpolation_rmse", task=None):
        return np.array([run[key] for run in self(model, task).runs])

    def fit_default_seed(self, model):
        """Fit one seed, which suffices for a property that holds by construction."""
        case = self._cases[self.name, model]
        return fit(case.task, case.model)

    def fit_all_seeds(self, model):
        case = self._cases[self.name, model]
        return [
            fit(case.task, case.model, backend=case.backend, seed=seed)
            for seed in range(case.seed_count)
        ]


@pytest.fixture(scope="module")
def quintic():
    return Study("quintic")


def test_quintic_holdout_error_reaches_the_noise_floor_at_degree_five(quintic):
    mse = [quintic.get_seed_metrics(f"poly(degree={d})", "holdout_rmse") ** 2 for d in range(7)]
    loss = [quintic.get_seed_metrics(f"poly(degree={d})", "train_rmse") for d in range(7)]
    assert all((higher <= lower).all() for lower, higher in pairwise(loss))
    assert mse[3] == pytest.approx(mse[4], rel=0.01)
    assert (mse[4] > 6 * mse[5]).all()
    assert mse[5] == pytest.approx([0.1**2] * 5, rel=0.1)
    assert mse[6] == pytest.approx(mse[5], rel=0.01)


def test_the_best_cubic_is_not_the_truncated_quintic():
    x = np.linspace(-1, 1, 9)
    for seed in range(5):
        coefficients = np.polyfit(x, fit("quintic", Polynomial(degree=3), seed=seed).predict(x), 3)
        assert coefficients == pytest.approx([25 / 9, 1, 1 / 3, -1], abs=0.2)  # not -5, 1, 2, -1


def test_quintic_network_error_decreases_with_width_but_exceeds_the_polynomial_error(quintic):
    linear_rmses = quintic.get_seed_metrics("poly(degree=1)")
    assert quintic.get_seed_metrics("no-hidden-layer") == pytest.approx(linear_rmses, rel=1e-9)
    networks = {
        hidden: quintic(f"relu(hidden=[{hidden}])") for hidden in ("1", "2", "3", "6", "15", "5,5")
    }
    errors = {hidden: network.interpolation_rmse for hidden, network in networks.items()}
    assert [network.parameters for network in networks.values()] == [4, 7, 10, 19, 46, 46]
    assert errors["1"] == pytest.approx(np.median(linear_rmses), rel=0.05)
    assert errors["1"] > errors["3"] > errors["6"] > errors["5,5"] > errors["15"]
    assert errors["15"] > 4 * quintic("poly(degree=5)").interpolation_rmse


def test_square_networks_are_affine_or_piecewise_linear():
    square = Study("square")
    x = np.linspace(-3, 3, 13)
    for hidden in ("2", "50", "20,20"):
        network = square.fit_default_seed(f"identity(hidden=[{hidden}])")
        assert np.abs(np.diff(network.predict(x), 2)).max() < 1e-12
    errors = []
    for units in (1, 2, 4, 8, 16, 32):
        networks = square.fit_all_seeds(f"relu(hidden=[{units}])")
        assert all(len(network.kinks()) <= units for network in networks)
        x_inside = np.linspace(-1, 1, 1001)
        errors.append(
            np.median([np.std(network.predict(x_inside) - x_inside**2) for network in networks])
        )
    assert errors == sorted(errors, reverse=True)
    for network in square.fit_all_seeds("relu(hidden=[2,2])"):
        assert network.formula().count("relu") <= 6
        x_outside = max([1, *network.kinks()]) + np.arange(1, 5)
        assert np.abs(np.diff(network.predict(x_outside), 2)).max() < 1e-9
        assert abs(network.predict([3])[0] - 9) > 3


@pytest.mark.needs("keras")
def test_saddle_models_interpolate_but_do_not_extrapolate():
    saddle = Study("saddle")
    points = np.random.default_rng(0).uniform(-20, 20, (2, 9, 2))
    for hidden in ("", "10"):
        for network in saddle.fit_all_seeds(f"linear(hidden=[{hidden}])"):
            mean_prediction = sum(map(network.predict, points)) / 2
            np.testing.assert_allclose(
                network.predict(points.mean(axis=0)), mean_prediction, atol=1e-9
            )
    narrow, wide = saddle("tanh(hidden=[10])"), saddle("tanh(hidden=[40])")
    assert wide.interpolation_nrmse < narrow.interpolation_nrmse < 0.05
    fourier = saddle("fourier(harmonics=8)")
    assert fourier.interpolation_nrmse < 0.05
    assert fourier.extrapolation_nrmse > wide.extrapolation_nrmse > 2


@pytest.fixture(scope="module")
def quartic():
    return Study("quartic")


def test_ten_sigmoids_fit_the_quartic_and_saturate_out_of_range(quartic):
    assert quartic("sigmoid-10").interpolation_nrmse < 0.02
    for network in quartic.fit_all_seeds("sigmoid-10"):
        assert abs(network.predict([2])[0] - 81) > 20
        assert np.ptp(network.contributions([8, 13]), axis=0).max() < 0.5  # the target: 128,000


@pytest.mark.parametrize(
    "model", ["sigmoid-10", "longer", "sgd", "deeper", "weight-decay", "tanh", "relu"]
)
@pytest.mark.needs("keras")
def test_no_standard_network_variant_extrapolates_the_quartic(quartic, model):
    assert (quartic.get_seed_metrics(model, "extrapolation_relative_error") > 0.99).all()


@pytest.mark.needs("keras")
def test_a_wider_training_interval_does_not_enable_extrapolation(quartic):
    wide = quartic("longer", "quartic-wide")
    assert wide.interpolation_nrmse < 0.02
    assert 0 < wide.horizon < 0.05
    assert wide.extrapolation_relative_error > 0.99


@pytest.mark.needs("keras")
def test_a_product_network_extrapolates_unless_it_is_too_deep_for_noisy_data(quartic):
    assert quartic("product").extrapolation_relative_error < 1e-9
    assert quartic("product", "quartic-noisy").extrapolation_relative_error < 1e-3
    assert quartic("product-deeper").extrapolation_relative_error < 1e-7
    assert quartic("product-deeper", "quartic-noisy").extrapolation_relative_error > 0.5


@pytest.mark.parametrize("task", ["quartic-near", "quintic-near"])
def test_prediction_intervals_cover_extrapolation_errors_unlike_a_holdout_quantile(task):
    case = next(
        case
        for case in load_spec(builtin.find_spec_paths()["trust"])
        if str(case.id) == f"{task}/mlp/sklearn"
    )
    fitted = fit(case.task, case.model)
    samples = case.task.source.draw_samples(0)
    holdout_quantile = np.quantile(
        np.abs(fitted.predict(samples.inside.x) - samples.holdout_y), 0.9
    )
    errors = np.abs(fitted.predict(samples.outside.x) - samples.outside_y)
    low, high = fitted.predict_interval(samples.outside.x)
    assert np.mean(errors <= holdout_quantile) < 0.1
    assert np.mean((low <= samples.outside_y) & (samples.outside_y <= high)) > 0.85
    assert 25 * holdout_quantile < np.median(high - low) / 2 < np.inf
    assert fitted.trusted(samples.outside.x).mean() < 0.15

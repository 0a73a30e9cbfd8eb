import numpy as np
import pytest

from approxbench import Task
from approxbench.core.timer import Duration
from approxbench.results.metrics.evaluation import Evaluation
from approxbench.results.run_record import RunRecord


def compute_metrics(predict, **task_config):
    samples = Task(**task_config).source.draw_samples(0)
    evaluation = Evaluation(predict, samples, predict(samples.train.x), None, Duration(), 0.1)
    return RunRecord.from_evaluation(0, evaluation).to_flat_dict()


def test_metrics_match_their_closed_form_values():
    run = compute_metrics(
        lambda x: 0 * x[:, 0], target="x", train=(-1, 1), extrapolate=(-2, 2), noise=0.5,
        samples=20_000, test_samples=20_000,
    )  # fmt: skip
    noisy_rmse = (1 / 3 + 0.25) ** 0.5
    expected = {
        "train_rmse": noisy_rmse,
        "holdout_rmse": noisy_rmse,
        "interpolation_rmse": 3**-0.5,
        "extrapolation_rmse": (7 / 3) ** 0.5,
        "interpolation_nrmse": 1,
        "extrapolation_nrmse": 7**0.5,
        "extrapolation_relative_error": 1,
        "interpolation_max_error": 1,
        "extrapolation_max_error": 2,
        "horizon": 0,
    }
    assert {key: run[key] for key in expected} == pytest.approx(expected, rel=0.015)


@pytest.mark.parametrize("distance", [0.0004, 0.013, 0.5, 7.7])
@pytest.mark.parametrize("power", [1, 6])
def test_horizon_is_accurate_to_two_percent(distance, power):
    def predict(x):
        edge_distance = np.maximum(-x[:, 0] - 1, 0) / 2
        return x[:, 0] + 0.1 * 3**-0.5 * (edge_distance / distance) ** (
            power if distance > 0.001 else 1
        )

    run = compute_metrics(predict, target="x", train=(-1, 1))
    assert run["horizon"] == pytest.approx(distance, rel=0.02)
    assert run["horizon_direction"] == "x-"


def test_horizon_detects_an_interaction_of_two_inputs():
    def predict(x):
        return x.sum(axis=1) + np.maximum(x[:, 2] - 1, 0) * np.maximum(-x[:, 6] - 1, 0)

    run = compute_metrics(predict, target="+".join(f"x{i}" for i in range(8)), train=(-1, 1))
    assert run["horizon"] == pytest.approx((0.1 * (8 / 3) ** 0.5) ** 0.5 / 2, rel=0.03)
    assert {"x2+", "x6-"} <= set(run["horizon_direction"].split())


def test_undefined_target_values_do_not_limit_the_horizon():
    run = compute_metrics(lambda x: np.sqrt(np.abs(x[:, 0])), target="sqrt(x)", train=(1, 2))
    assert (run["horizon"], run["horizon_direction"], run["extrapolation_rmse"]) == (10, None, None)


def test_horizon_is_none_if_bounds_equal_the_training_range():
    run = compute_metrics(lambda x: x[:, 0], target="x", train=(0, 1), bounds=(0, 1))
    assert run["horizon"] is None


@pytest.mark.parametrize("overflow", [np.inf, np.nan, 1e300])
def test_extrapolation_overflow_gives_a_large_finite_error(overflow):
    def predict(x):
        return np.where(x[:, 0] > 2, overflow, x[:, 0])

    run = compute_metrics(predict, target="x", train=(0, 1), extrapolate=(1, 3))
    assert 1e100 < run["extrapolation_rmse"] < np.inf
    assert run["horizon"] == pytest.approx(1, rel=0.02)


def test_exact_fit_of_a_constant_has_the_maximum_horizon():
    run = compute_metrics(lambda x: 0.3 + 1e-16 * x[:, 0], target="0.3", train=(0, 1))
    assert run["horizon"] == 10

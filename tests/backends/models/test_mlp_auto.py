"""`mlp-auto`: a real network that selects its own architecture."""

import pickle

import numpy as np
import pytest

from approxbench import MlpAuto, Task, fit, run
from approxbench.backends.neural.mlp_architecture import MlpArchitecture

torch = pytest.importorskip("torch")


def test_a_fast_oscillation_is_fitted_by_a_sine_network_that_native_exposes():
    task = Task(target="3*sin(40*x) + x", train=(0, 2), samples=400)
    fitted = pickle.loads(pickle.dumps(fit(task, MlpAuto(effort=0.4))))
    x = np.linspace(0.05, 1.95, 99)[:, None]
    assert np.abs(fitted.predict(x) - task.source.formula(x)).max() < 1e-3
    assert (fitted.chosen["activation"], fitted.chosen["scale"] >= 10) == ("sine", True)
    assert fitted.parameters == sum(weight.numel() for weight in fitted.native.parameters())
    x_scaling, y_scaling = fitted.scaling
    outputs = fitted.native(torch.tensor(x_scaling.apply(x))).detach().numpy()
    np.testing.assert_allclose(y_scaling.undo(outputs[:, 0]), fitted.predict(x), atol=1e-12)
    np.testing.assert_allclose(fitted.contributions(x).sum(1) + fitted.bias, fitted.predict(x))


def test_noise_is_averaged_over_all_rows():
    task = Task(target="a*b + a", train=(-1, 1), samples=4000, noise=0.3)
    case = run(task, "mlp-auto", seeds=1, workers=0, progress=False).case()
    # With the first 600 rows, about 20 effective parameters would leave 0.3*sqrt(20/600) = 0.055.
    assert case.interpolation_rmse < 0.035
    assert case.train_rmse == pytest.approx(0.3, rel=0.05)


@pytest.mark.parametrize(("target", "samples"), [("2*x", 2), ("2*x", 5), ("0*x + 4", 30)])
def test_degenerate_data_give_finite_predictions(target, samples):
    task = Task(target=target, train=(0, 1), samples=samples)
    x, y = task.source.draw_samples(0).train
    assert np.abs(fit(task, MlpAuto(effort=0.1)).predict(x) - y).max() <= np.ptp(y) / 2 + 1e-12


@pytest.fixture
def candidate():
    from approxbench.backends.adapters.torch.mlp_candidate import MlpCandidate, SearchData

    rng = np.random.default_rng(0)
    x = torch.tensor(rng.uniform(-1, 1, (2, 50)))
    data = SearchData(x, x[0] * x[1], 40, slice(40, 50), rng)
    candidate = MlpCandidate(data, MlpArchitecture((4, 3), "sine", 1.0), 2, 40)
    candidate.train(5)
    return candidate


def test_the_jacobian_matches_automatic_differentiation(candidate):
    problem, position = candidate._problem, candidate._solver.position
    expected = torch.autograd.functional.jacobian(problem.compute_residual, position)
    torch.testing.assert_close(problem.compute_jacobian(position), expected)


def test_added_units_leave_the_function_unchanged_and_then_lower_the_error(candidate):
    nrmse = candidate.train_nrmse
    candidate.add_units(2)
    assert candidate.checkpoint.architecture.hidden_sizes == (6, 5)
    assert candidate.train_nrmse == pytest.approx(nrmse, rel=1e-12)
    candidate.train(10)
    assert candidate.checkpoint.layers[-1][3:5].abs().min() > 0
    assert candidate.train_nrmse < nrmse

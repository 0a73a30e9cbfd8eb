import numpy as np
import pytest
from scipy.optimize import approx_fprime

from approxbench import GaussianProcess, Task, fit, run
from approxbench.backends.estimators.gaussian_process.kernels import KERNELS
from approxbench.backends.estimators.gaussian_process.observations import Observations
from approxbench.backends.estimators.gaussian_process.prior import Prior


def compute_interpolation_nrmse(task, model="gp"):
    return run(task, model, seeds=1, workers=0, progress=False).case().interpolation_nrmse


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_likelihood_gradient_matches_finite_differences(kernel):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (15, 3)).repeat(rng.integers(1, 4, 15), axis=0)
    data = Observations.from_rows(x, rng.normal(size=len(x)), None)

    def compute_loss(hyperparameters):
        return Prior(kernel, hyperparameters, warp_mask=True)._compute_loss(data)

    theta = rng.normal(0, 0.7, 11)
    expected = approx_fprime(theta, lambda hyperparameters: compute_loss(hyperparameters)[0], 1e-7)
    np.testing.assert_allclose(compute_loss(theta)[1], expected, atol=1e-5)


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_requested_kernel_is_used(kernel):
    task = Task(target="sin(3*x) + y^2", train=(0, 1), samples=50)
    assert fit(task, GaussianProcess(kernel=kernel)).native.kernel_ == kernel
    assert compute_interpolation_nrmse(task, GaussianProcess(kernel=kernel)) < 0.02


# For comparison, SMT's Kriging has an NRMSE of 0.04, 0.0049 and 0.3 on these tasks.
@pytest.mark.parametrize(
    ("task", "max_nrmse"), [("piston", 0.02), ("otl-circuit", 0.001), ("genz-corner-peak", 0.05)]
)
def test_a_gp_is_accurate_on_few_samples(task, max_nrmse):
    assert compute_interpolation_nrmse(task) < max_nrmse


@pytest.mark.parametrize("samples", [300, 20_000])
def test_predicted_std_matches_the_noise_and_grows_outside_the_data(samples):
    fitted = fit(Task(target="sin(4*x)", train=(-1, 1), samples=samples, noise=0.1), "gp")
    x = np.array([-0.5, 0, 0.5, 4])
    mean, std = fitted.predict(x, return_std=True)
    np.testing.assert_allclose(mean[:3], np.sin(4 * x[:3]), atol=1 / np.sqrt(samples))
    np.testing.assert_allclose(std[:3], 0.1, rtol=0.15)
    assert std[3] > 0.5


def test_the_sparse_approximation_is_precise_on_noise_free_data():
    task = Task(target="sin(3*x)*y", train=(-1, 1), samples=5000, horizon=False)
    assert compute_interpolation_nrmse(task) < 1e-5


def test_return_std_requires_a_gp():
    with pytest.raises(ValueError, match="only a gp"):
        fit("line", "poly").predict([1], return_std=True)

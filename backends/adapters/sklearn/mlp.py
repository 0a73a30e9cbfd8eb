"""Training an `mlp` with `MLPRegressor`, using only its public interface."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

from ....core.arrays import Array
from ....core.errors import Diverged
from ...neural.batches import ADAM_BETAS, ADAM_EPSILON, Chunk
from ...neural.lbfgs import Objective
from ...neural.mlp_architecture import MlpArchitecture
from ...neural.training import Network, NetworkState, Trainer, TrainingPlan

# A step this large dwarfs the weights, so subtracting them loses no digit of the gradient.
_PROBE_RATE = 2.0**60


class _SklearnNetwork(Network):
    @property
    def parameter_count(self) -> int:
        return sum(values.size for values in self.get_state())

    def predict(self, x: Array) -> Any:
        with sklearn.config_context(assume_finite=True):
            return self.native.predict(x.astype(self.dtype, copy=False))

    def get_state(self) -> NetworkState:
        layers = zip(self.native.coefs_, self.native.intercepts_, strict=True)
        return [values.copy() for layer in layers for values in layer]

    def set_state(self, state: NetworkState) -> None:
        self.native.coefs_ = [weights.astype(self.dtype) for weights in state[::2]]
        self.native.intercepts_ = [biases.astype(self.dtype) for biases in state[1::2]]


def _build_network(plan: TrainingPlan, batch_size: int) -> _SklearnNetwork:
    """Return the `mlp` of `plan`, for Adam if that is its optimizer and otherwise for SGD."""
    assert isinstance(plan.architecture, MlpArchitecture)
    activation, dtype = plan.architecture.activation, plan.config.dtype or "float64"
    regressor = MLPRegressor(
        hidden_layer_sizes=plan.architecture.hidden_sizes,
        activation="logistic" if activation == "sigmoid" else activation,
        solver="adam" if plan.config.optimizer == "adam" else "sgd",
        beta_1=ADAM_BETAS[0],
        beta_2=ADAM_BETAS[1],
        epsilon=ADAM_EPSILON * _get_loss_scale(plan),
        alpha=0,
        momentum=0,
        batch_size=1,
        shuffle=False,
        warm_start=True,
        max_iter=1,
        n_iter_no_change=np.inf,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        x, y = (np.zeros_like(values[:1], dtype) for values in (plan.x, plan.y))
        regressor.fit(x, _reshape_targets(y))  # only `fit` allocates the layers
    regressor.batch_size = batch_size
    network = _SklearnNetwork(regressor, dtype)
    network.set_state(plan.initialize_weights())
    return network


def _get_loss_scale(plan: TrainingPlan) -> float:
    """Return scikit-learn's loss over the MSE. It is half the MSE, summed over the outputs."""
    return float(plan.y.shape[1] / 2)


@contextmanager
def _configure_training() -> Iterator[None]:
    """Skip validation and convergence warnings, and convert failures to the usual exceptions."""
    with (
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        np.errstate(all="ignore"),
    ):
        # scikit-learn turns Ctrl-C into this warning, and training would then continue.
        warnings.filterwarnings("error", "Training interrupted by user")
        try:
            yield
        except UserWarning:
            raise KeyboardInterrupt from None
        except ValueError as error:
            if "non-finite" in str(error):
                raise Diverged("the weights are no longer finite") from None
            raise


class SklearnObjective(Objective):
    """The loss of an `MLPRegressor`. It has no public gradient, so one SGD step reveals it.

    Its own L-BFGS solver is no substitute: that stops once the loss changes by less than 2e-9.
    """

    def __init__(self, plan: TrainingPlan) -> None:
        self.network = network = _build_network(plan, len(plan.y))
        network.native.learning_rate_init = _PROBE_RATE
        self._samples = plan.x.astype(network.dtype), _reshape_targets(plan.y.astype(network.dtype))
        self._loss_scale = _get_loss_scale(plan)

    def get_weights(self) -> list[Array]:
        return self.network.get_state()

    def set_weights(self, weights: list[Array]) -> None:
        self.network.set_state(weights)

    def compute_loss(self) -> tuple[float, list[Array]]:
        regressor, weights = self.network.native, self.get_weights()
        with _configure_training():
            regressor.fit(*self._samples)
        scale = regressor.learning_rate_init * self._loss_scale
        pairs = zip(weights, self.get_weights(), strict=True)
        gradients = [(before - after) / scale for before, after in pairs]
        self.set_weights(weights)
        return 2 * float(regressor.loss_), gradients  # the reported loss averages the outputs


class SklearnTrainer(Trainer):
    """Trains an `MLPRegressor` with the same initial weights and batches as the other backends."""

    def __init__(self, plan: TrainingPlan) -> None:
        self._config = config = plan.config
        self._batches = plan.make_batch_schedule(config.dtype or "float64")
        # Adam is invariant to the scale of the loss, provided that epsilon is scaled too.
        self._learning_rate_scale = 1 / _get_loss_scale(plan) if config.optimizer == "sgd" else 1
        self.network = _build_network(plan, self._batches.batch_size)

    def run(self) -> Iterator[int]:
        with _configure_training():
            for chunk in self._batches:
                self._train_chunk(chunk)
                yield chunk.first_step + len(chunk)

    def _train_chunk(self, chunk: Chunk) -> None:
        regressor, batch_size = self.network.native, self._batches.batch_size
        x, y = chunk.x.reshape(-1, chunk.x.shape[-1]), _reshape_targets(chunk.y)
        row_weights = (  # zero for the padding rows
            (np.arange(batch_size) < chunk.batch_sizes[:, None]).astype(x.dtype).ravel()
            if self._batches.short_batch_size
            else None
        )
        # `partial_fit` keeps its optimizer, and thus its learning rate; a warm-started `fit`
        # creates a new one. Only plain SGD has no state to lose, so only it can follow a schedule.
        has_schedule = self._config.has_rate_schedule
        train = regressor.fit if has_schedule or chunk.first_step == 0 else regressor.partial_fit
        for step, rate in enumerate(
            chunk.learning_rates if has_schedule else chunk.learning_rates[:1]
        ):
            rows = (
                slice(step * batch_size, (step + 1) * batch_size) if has_schedule else slice(None)
            )
            regressor.learning_rate_init = self._learning_rate_scale * float(rate)
            train(
                x[rows], y[rows], sample_weight=None if row_weights is None else row_weights[rows]
            )


def _reshape_targets(y: Array) -> Array:
    return y.reshape(-1, y.shape[-1]) if y.shape[-1] > 1 else y.ravel()

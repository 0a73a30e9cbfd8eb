"""Full-batch L-BFGS. Every backend supplies its own gradients to this one optimizer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.arrays import Array
from .batches import compute_snapshot_steps
from .training import Network, Trainer, TrainingPlan
from .training_config import MAX_MATRIX_ELEMENTS

_MAX_HISTORY_SIZE = 50
_MAX_LINE_SEARCH_STEPS = 30


class Objective(ABC):
    """The training loss of `network` on all samples, as a function of its trainable weights."""

    network: Network

    @abstractmethod
    def get_weights(self) -> list[Array]:
        """Return the trainable weights."""

    @abstractmethod
    def set_weights(self, weights: list[Array]) -> None:
        """Load `weights`, in the format of `get_weights`."""

    @abstractmethod
    def compute_loss(self) -> tuple[float, list[Array]]:
        """Return the loss at the current weights, and its gradient in each of them."""


class LbfgsTrainer(Trainer):
    """Minimizes `objective` with SciPy, until the iterations end or no step lowers the loss."""

    def __init__(self, plan: TrainingPlan, objective: Objective) -> None:
        from scipy.optimize import minimize  # slow to import

        self.network, self._objective, self._minimize = objective.network, objective, minimize
        self._iteration_count = plan.config.count_steps(len(plan.y))
        self._initial_weights = objective.get_weights()
        self._offsets = np.cumsum([weight.size for weight in self._initial_weights])[:-1]

    def run(self) -> Iterator[int]:
        snapshot_steps = compute_snapshot_steps(self._iteration_count)
        positions: dict[int, Array] = {}
        iterations = iter(range(1, self._iteration_count + 1))

        def record_iteration(position: Array) -> None:
            if (iteration := next(iterations)) in snapshot_steps:
                positions[iteration] = position

        start = _flatten_arrays(self._initial_weights)
        options = {
            "maxiter": self._iteration_count,
            "maxfun": self._iteration_count * _MAX_LINE_SEARCH_STEPS,
            "maxls": _MAX_LINE_SEARCH_STEPS,
            "maxcor": min(_MAX_HISTORY_SIZE, max(MAX_MATRIX_ELEMENTS // (2 * len(start)), 1)),
            "ftol": 0,
            "gtol": 0,
        }
        result = self._minimize(
            self._evaluate_position,
            start,
            method="L-BFGS-B",
            jac=True,
            callback=record_iteration,
            options=options,
        )
        # SciPy cannot be suspended, so the snapshots are replayed after it has finished.
        for step in snapshot_steps:
            self._load_position(positions.get(step, result.x))
            yield step

    def _load_position(self, position: Array) -> None:
        pairs = zip(np.split(position, self._offsets), self._initial_weights, strict=True)
        self._objective.set_weights(
            [values.reshape(weight.shape).astype(weight.dtype) for values, weight in pairs]
        )

    def _evaluate_position(self, position: Array) -> tuple[float, Array]:
        self._load_position(position)
        loss, gradients = self._objective.compute_loss()
        return loss, _flatten_arrays(gradients)


def _flatten_arrays(arrays: list[Array]) -> Any:
    return np.concatenate(arrays, axis=None, dtype=np.float64)

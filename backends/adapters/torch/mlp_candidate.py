"""One network of the `mlp-auto` search, trained by regularized Levenberg-Marquardt."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...neural.mlp_architecture import MlpArchitecture
from .levenberg_marquardt import LevenbergMarquardt
from .mlp_problem import MlpProblem

_INITIAL_PENALTY = 1e-2
# MacKay's penalty assumes independent noise. Below this NRMSE the residuals are mostly smooth
# approximation error instead, for which a fraction of that penalty generalizes better.
_NOISY_NRMSE, _SMOOTH_PENALTY_FACTOR = 0.005, 0.15
_ITERATIONS_PER_CHECK = 5
_INPUT_HALF_WIDTH = 3**0.5  # of a standardized uniform input
_DEEP_BIAS_FACTOR = 0.3
_NEW_UNIT_SCALE_FACTOR = 2  # added units vary faster, since the residuals do


class SearchData(NamedTuple):
    """Standardized rows, with the training rows first, and the generator of initial weights."""

    x: Tensor  # (inputs, rows)
    y: Tensor
    train_count: int
    validation_rows: slice
    rng: np.random.Generator

    def make_problem(self, architecture: MlpArchitecture, rows: slice) -> MlpProblem:
        """Return the least-squares problem of `architecture` on `rows`."""
        return MlpProblem(architecture, self.x[:, rows].contiguous(), self.y[rows])


class Checkpoint(NamedTuple):
    """The state from which a candidate can continue."""

    architecture: MlpArchitecture
    layers: Sequence[Tensor]  # each of shape (inputs + 1, outputs)
    penalty: float = _INITIAL_PENALTY
    damping: float = inf


class MlpCandidate:
    """A network whose first layer's weights start at `scale`, trained on `row_count` rows.

    `best` is its checkpoint with the lowest validation error, `best_nrmse`.
    """

    def __init__(
        self, data: SearchData, architecture: MlpArchitecture, scale: float, row_count: int
    ) -> None:
        self._data, self.scale = data, scale
        self.operation_count = 0.0  # floating-point operations, with an allowance for overhead
        self.nrmse = self.best_nrmse = inf
        self.best = Checkpoint(architecture, self._draw_layers(architecture, scale))
        self.load_checkpoint(self.best, row_count)

    @property
    def checkpoint(self) -> Checkpoint:
        layers = self._problem.split_layers(self._solver.position)
        return Checkpoint(self._architecture, layers, self._penalty, self._solver.damping)

    @property
    def parameter_count(self) -> int:
        return len(self._solver.position)

    @property
    def train_nrmse(self) -> float:
        return _compute_rms(self._solver.residual)

    def load_checkpoint(self, checkpoint: Checkpoint, row_count: int) -> None:
        """Continue from `checkpoint`, on the first `row_count` rows."""
        self._architecture, layers, self._penalty, damping = checkpoint
        self.row_count = row_count
        self._problem = self._data.make_problem(self._architecture, slice(row_count))
        self._validation = self._data.make_problem(self._architecture, self._data.validation_rows)
        position = torch.cat([layer.flatten() for layer in layers])
        self._solver = LevenbergMarquardt(self._problem, position)
        self._solver.damping = min(self._solver.damping, 10 * damping)
        self._precisions = torch.ones_like(position)
        self._precisions[: layers[0].numel()] /= self.scale**2

    def train(self, iteration_count: int, target_nrmse: float = 0.0) -> None:
        """Run up to `iteration_count` iterations, until the validation error is `target_nrmse`."""
        solver, n, p = self._solver, self.row_count, self.parameter_count
        for iteration in range(1, iteration_count + 1):
            solver.penalties = self._penalty * self._precisions
            gauss_newton = solver.run_iteration()
            self.operation_count += n * p * (p + 60) + p**3 + 1.4e7
            if iteration % _ITERATIONS_PER_CHECK and not solver.has_converged:
                continue
            self.nrmse = _compute_rms(self._validation.compute_residual(solver.position))
            self._update_penalty(gauss_newton)
            if self.nrmse < self.best_nrmse:
                self.best_nrmse, self.best = self.nrmse, self.checkpoint
            if solver.has_converged or self.nrmse < target_nrmse:
                return

    def add_units(self, unit_count: int) -> None:
        """Widen each hidden layer by `unit_count`, without changing the network's function."""
        architecture, layers, penalty, damping = self.checkpoint
        sizes = tuple(size + unit_count for size in architecture.hidden_sizes)
        architecture = replace(architecture, hidden_sizes=sizes)
        new_layers = self._draw_layers(architecture, _NEW_UNIT_SCALE_FACTOR * self.scale)
        for old, new in zip(layers, new_layers, strict=True):
            existing_units = new[:, : old.shape[1]].zero_()
            existing_units[: len(old) - 1], existing_units[-1] = old[:-1], old[-1]
        checkpoint = Checkpoint(architecture, new_layers, penalty / 10, damping)
        self.load_checkpoint(checkpoint, self.row_count)

    def _draw_layers(self, architecture: MlpArchitecture, scale: float) -> list[Tensor]:
        """Return random hidden layers, with units centered on random points, and a zero output."""
        layers, rng = [], self._data.rng
        *hidden_shapes, (last_size, _) = architecture.compute_layer_shapes(len(self._data.x))
        for depth, shape in enumerate(hidden_shapes):
            weights = rng.uniform(-1, 1, shape) * (3**0.5 if depth else scale) / shape[0] ** 0.5
            centers = rng.uniform(-_INPUT_HALF_WIDTH, _INPUT_HALF_WIDTH, shape)
            biases = -(weights * centers).sum(axis=0) * (_DEEP_BIAS_FACTOR if depth else 1)
            layers.append(np.vstack([weights, biases]))
        return list(map(torch.from_numpy, [*layers, np.zeros((last_size + 1, 1))]))

    def _update_penalty(self, gauss_newton: Tensor) -> None:
        """Set the penalty that maximizes the evidence (MacKay 1992)."""
        solver, row_count = self._solver, self.row_count
        diagonal = solver.penalties + 1e-14 * gauss_newton.diagonal().max()
        cholesky, failed = torch.linalg.cholesky_ex(gauss_newton + torch.diag(diagonal))
        if failed:
            return
        unused_count = float(torch.cholesky_inverse(cholesky).diagonal() @ diagonal)
        effective_count = min(max(self.parameter_count - unused_count, 1), row_count - 0.5)
        noise_variance = row_count * self.train_nrmse**2 / (row_count - effective_count)
        weight_variance = float(self._precisions @ solver.position.square()) / effective_count
        factor = 1 if self.nrmse > _NOISY_NRMSE else _SMOOTH_PENALTY_FACTOR
        self._penalty = factor * noise_variance / max(weight_variance, 1e-30)


def _compute_rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt())

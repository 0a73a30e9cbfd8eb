"""Levenberg-Marquardt with geodesic acceleration (Transtrum and Sethna 2012), on all samples."""

from collections.abc import Iterator
from typing import Protocol

import torch
from torch import Tensor
from torch.func import functional_call, grad, jacrev, vmap

from ....core.errors import ModelError
from ...neural.training import TrainingPlan
from ...neural.training_config import get_lm_skip_reason
from .module import TorchNetwork
from .trainer import TorchTrainer

_FINITE_DIFFERENCE_STEP = 0.1  # the fraction of a step over which its curvature is measured
_MAX_ACCELERATION_RATIO = 0.75  # reject a step whose 2 |acceleration| / |velocity| is larger
_MAX_DAMPING = 1e12


class LeastSquaresProblem(Protocol):
    """Residuals as a function of a flat vector of weights."""

    def compute_residual(self, position: Tensor) -> Tensor: ...

    def compute_jacobian(self, position: Tensor) -> Tensor: ...


class LevenbergMarquardt:
    """Minimizes the squared residuals of `problem`, plus `penalties` times the squared weights."""

    def __init__(self, problem: LeastSquaresProblem, position: Tensor) -> None:
        self.problem, self.position = problem, position
        self.penalties = torch.zeros_like(position)
        self.residual = problem.compute_residual(position)
        self.damping = 1e-2 * len(self.residual)

    @property
    def has_converged(self) -> bool:
        """Whether no step reduces the loss."""
        return self.damping >= _MAX_DAMPING

    def run_iteration(self) -> Tensor:
        """Increase the damping until a step reduces the loss. Return the Gauss-Newton matrix."""
        position, residual = self.position, self.residual
        jacobian = self.problem.compute_jacobian(position)
        gauss_newton = jacobian.T @ jacobian
        gradient = jacobian.T @ residual + self.penalties * position
        loss = self._compute_loss(position, residual)
        while not self.has_converged:
            matrix = gauss_newton + torch.diag(self.penalties + self.damping)
            cholesky, failed = torch.linalg.cholesky_ex(matrix)
            if not failed:
                velocity = -torch.cholesky_solve(gradient[:, None], cholesky)[:, 0]
                h = _FINITE_DIFFERENCE_STEP
                change = self.problem.compute_residual(position + h * velocity) - residual
                # The second directional derivative of the residual along `velocity`.
                second_derivative = 2 / h * (change / h - jacobian @ velocity)
                right_hand_side = (jacobian.T @ second_derivative)[:, None]
                acceleration = -torch.cholesky_solve(right_hand_side, cholesky)[:, 0]
                if 2 * acceleration.norm() <= _MAX_ACCELERATION_RATIO * velocity.norm():
                    trial_position = position + velocity + acceleration / 2
                    trial_residual = self.problem.compute_residual(trial_position)
                    if self._compute_loss(trial_position, trial_residual) < loss:
                        self.position, self.residual = trial_position, trial_residual
                        self.damping = max(self.damping / 3, 1e-20)
                        break
            self.damping *= 2
        return gauss_newton

    def _compute_loss(self, position: Tensor, residual: Tensor) -> Tensor:
        return torch.hypot(residual.norm(), (self.penalties @ position.square()).sqrt())


class LevenbergMarquardtTrainer(TorchTrainer):
    """Trains any Torch module by full-batch nonlinear least squares."""

    def __init__(self, plan: TrainingPlan, network: TorchNetwork) -> None:
        super().__init__(plan, network)
        if reason := get_lm_skip_reason(network.parameter_count, plan.y.size):
            raise ModelError(reason)
        self._x = torch.from_numpy(plan.x.astype(network.dtype)).to(plan.device)
        self._y = torch.from_numpy(plan.y.astype(network.dtype)).to(plan.device).ravel()
        self.network.native.eval()  # the method needs a deterministic function, so no dropout
        self._weights_by_name = {
            name: weight.detach()
            for name, weight in self.network.native.named_parameters()
            if weight.requires_grad
        }
        differentiate = grad if plan.y.shape[1] == 1 else jacrev
        self._compute_row_gradients = vmap(differentiate(self._forward_row), in_dims=(None, 0))
        # The first call spends seconds on imports, which must not count as training time.
        self._compute_row_gradients(self._weights_by_name, self._x[:2])

    def _run_steps(self) -> Iterator[int]:
        weights = self._weights_by_name.values()
        solver = LevenbergMarquardt(self, torch.cat([weight.flatten() for weight in weights]))
        for iteration in range(1, self._plan.config.count_steps(len(self._x)) + 1):
            if not solver.has_converged:
                solver.run_iteration()
                self._load_position(solver.position)
            yield iteration

    def compute_residual(self, position: Tensor) -> Tensor:
        """Load the flat vector `position` into the module, and return its residuals."""
        self._load_position(position)
        with torch.no_grad():
            output: Tensor = self.network.native(self._x.clone())  # it may write to its input
        return output.reshape(-1) - self._y

    def compute_jacobian(self, position: Tensor) -> Tensor:
        """Return the Jacobian at `position`, which `_run_steps` has already loaded."""
        blocks = self._compute_row_gradients(self._weights_by_name, self._x)
        return torch.cat([block.reshape(len(self._y), -1) for block in blocks.values()], dim=1)

    def _load_position(self, position: Tensor) -> None:
        weights = self._weights_by_name.values()
        segments = torch.split(position, [weight.numel() for weight in weights])
        for weight, segment in zip(weights, segments, strict=True):
            weight.copy_(segment.view_as(weight))

    def _forward_row(self, weights: dict[str, Tensor], row: Tensor) -> Tensor:
        output: Tensor = functional_call(self.network.native, weights, (row[None].clone(),))
        return output.squeeze()

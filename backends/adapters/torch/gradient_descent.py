"""Minibatch gradient descent that calls Torch's autograd engine and optimizer kernels directly.

On a small network, Python overhead dominates each step. This loop therefore makes the same engine
call as `loss.backward()`, calls the same kernels as `torch.optim`, and never computes the loss.
"""

from collections.abc import Callable, Iterator
from math import sqrt
from typing import Any

import torch
from torch import Tensor, nn

from ...neural.batches import ADAM_BETAS, ADAM_EPSILON
from ...neural.training_config import TrainingConfig
from .trainer import TorchTrainer, forward_single_row

_REDUCTION_MEAN = 1  # ATen's code for reduction="mean"

_run_backward = torch.autograd.Variable._execution_engine.run_backward


class GradientDescentTrainer(TorchTrainer):
    """Trains a Torch module with AdamW or SGD."""

    def _run_steps(self) -> Iterator[int]:
        module = self.network.native
        optimizer = _Optimizer(tuple(module.parameters()), self._plan.config)
        run_step = (
            optimizer.run_builtin_step if self.network.is_builtin else optimizer.run_custom_step
        )
        compute_loss_gradient = self._make_loss_gradient()
        module.train()
        for batches, step_count in self._iter_chunks():
            for x, y, learning_rate in batches:
                if x.shape[0] == 1:
                    output = forward_single_row(module, x)
                    y = y.view_as(output)  # a module that calls `squeeze()` returns a scalar
                else:
                    output = module(x)
                run_step(output, compute_loss_gradient(output.detach(), y), learning_rate)
            yield step_count

    def _make_loss_gradient(self) -> Callable[[Tensor, Tensor], Tensor]:
        dtype = getattr(torch, self.network.dtype)
        upstream_gradient = torch.ones((), dtype=dtype, device=self._plan.device)
        if self._plan.config.loss == "mse":
            mse_backward = torch.ops.aten.mse_loss_backward.default
            return lambda output, y: mse_backward(upstream_gradient, output, y, _REDUCTION_MEAN)
        smooth_l1_backward = torch.ops.aten.smooth_l1_loss_backward.default
        return lambda output, y: smooth_l1_backward(
            upstream_gradient, output, y, _REDUCTION_MEAN, 1.0
        )


class _Optimizer:
    """AdamW or SGD as in `torch.optim`, where a weight without a gradient skips the step."""

    def __init__(self, weights: tuple[nn.Parameter, ...], config: TrainingConfig) -> None:
        self._weights, self._weight_decay = weights, config.weight_decay
        self._is_adam = config.optimizer == "adam"
        self._first_moments = [torch.zeros_like(weight) for weight in weights]
        self._second_moments = [torch.zeros_like(weight) for weight in weights]
        self._detached_weights = [weight.detach() for weight in weights]
        self._step_count = 0
        self._skipped_step_counts = [0] * len(weights)
        self._step_tensor = torch.zeros((), dtype=torch.float32, device=weights[0].device)
        # Writing through NumPy is faster, where that is possible.
        self._step_view: Any = (
            self._step_tensor if weights[0].is_cuda else self._step_tensor.numpy()
        )

    def run_builtin_step(
        self, output: Tensor, output_gradient: Tensor, learning_rate: float
    ) -> None:
        """Update a built-in network. It has no hooks or unused weights, so `.grad` is bypassed."""
        gradients = _run_backward(
            (output,), (output_gradient,), False, False, self._weights, True, False
        )
        self._step_count += 1
        self._update_weights(
            self._detached_weights,
            [gradient.contiguous() for gradient in gradients],
            self._first_moments,
            self._second_moments,
            learning_rate,
            self._step_count,
        )

    def run_custom_step(
        self, output: Tensor, output_gradient: Tensor, learning_rate: float
    ) -> None:
        """Update a user's network, accumulating into `.grad` so that its hooks run."""
        _run_backward((output,), (output_gradient,), False, False, (), True, True)
        self._step_count += 1
        # Adam's bias correction depends on a weight's own step count, so group by skipped steps.
        groups: dict[int, list[tuple[Tensor, ...]]] = {}
        for index, weight in enumerate(self._weights):
            if (gradient := weight.grad) is None:
                self._skipped_step_counts[index] += 1
                continue
            weight.grad = None
            if gradient.is_sparse or not (gradient.is_contiguous() and weight.is_contiguous()):
                gradient, weight.data = gradient.to_dense().contiguous(), weight.data.contiguous()
            tensors = weight, gradient, self._first_moments[index], self._second_moments[index]
            groups.setdefault(self._skipped_step_counts[index], []).append(tensors)
        torch._C._set_grad_enabled(False)  # `no_grad` would add 5% to the step time
        try:
            for skipped_count, group in groups.items():
                weights, gradients, first_moments, second_moments = zip(*group, strict=True)
                self._update_weights(
                    weights,
                    gradients,
                    first_moments,
                    second_moments,
                    learning_rate,
                    self._step_count - skipped_count,
                )
        finally:
            torch._C._set_grad_enabled(True)

    def _update_weights(
        self,
        weights: Any,
        gradients: Any,
        first_moments: Any,
        second_moments: Any,
        learning_rate: float,
        step_count: int,
    ) -> None:
        if not self._is_adam:  # the two operations of `torch.optim.SGD(foreach=True)`
            if self._weight_decay:
                gradients = torch._foreach_add(gradients, weights, alpha=self._weight_decay)
            torch._foreach_add_(weights, gradients, alpha=-learning_rate)
            return
        self._step_view[()] = step_count
        beta1, beta2 = ADAM_BETAS
        torch._fused_adamw_(
            weights, gradients, first_moments, second_moments, [],
            [self._step_tensor] * len(weights),
            lr=learning_rate, beta1=beta1, beta2=beta2, weight_decay=self._weight_decay,
            # Torch adds epsilon after bias correction; Keras and scikit-learn add it before.
            eps=ADAM_EPSILON / sqrt(1 - beta2**step_count),
            amsgrad=False, maximize=False,
        )  # fmt: skip

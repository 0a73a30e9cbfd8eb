"""Training many networks of one shape as one stacked computation, on a CPU or a GPU.

This module imports only Torch, and avoids syntax newer than Python 3.12, so that it also runs by
itself on a GPU host with an older environment.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

# Maps the stacked weights, and inputs of shape (networks, rows, inputs), to the stacked outputs.
type StackedForward = Callable[[Sequence[Tensor], Tensor], Tensor]

_REDUCTION_NONE = 0  # ATen's code for reduction="none"
_WARM_UP_STEP_COUNT = 3  # before a CUDA graph is captured


@dataclass(frozen=True)
class UpdateRule:
    """The loss and the optimizer: AdamW, or SGD if `betas` is None."""

    loss: str = "mse"  # or "smooth_l1"
    betas: tuple[float, float] | None = (0.9, 0.999)
    epsilon: float = 1e-7  # added before bias correction
    weight_decay: float = 0.0


class _SigmoidTanh(torch.autograd.Function):
    """tanh(z) as 2 sigmoid(2z) - 1. On a CPU that is four times as fast, and differs by 1e-16."""

    @staticmethod
    def forward(context: Any, z: Tensor) -> Tensor:
        values = torch.add(z, z).sigmoid_().mul_(2).sub_(1)
        context.save_for_backward(values)
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.tanh_backward.default(gradient, *context.saved_tensors)


def make_mlp_forward(modules: Sequence[nn.Module]) -> StackedForward:
    """Return batched matrix products for sequences of linear layers and stateless activations."""
    weight = next(modules[0].parameters())
    is_tanh_slow = weight.dtype == torch.float64 and not weight.is_cuda
    activations = [
        _SigmoidTanh.apply if is_tanh_slow and type(layer) is nn.Tanh else layer.forward
        for layer in list(modules[0].children())[1::2]
    ]

    def compute_outputs(weights: Sequence[Tensor], x: Tensor) -> Tensor:
        # With the rows last, a layer with one input or output has contiguous vectors.
        values = x.mT
        for depth, (matrix, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
            if depth:
                values = activations[depth - 1](values.mT).mT
            values = torch.baddbmm(bias.unsqueeze(2), matrix, values)
        return values.mT

    return compute_outputs


def make_module_forward(modules: Sequence[nn.Module]) -> StackedForward:
    """Return the vectorized forward pass of `modules`, which must differ only in their tensors."""
    template = modules[0]
    names = [name for name, weight in template.named_parameters() if weight.requires_grad]
    tensors = [dict((*module.named_parameters(), *module.named_buffers())) for module in modules]
    constants = {
        name: torch.stack([by_name[name] for by_name in tensors])
        for name in tensors[0].keys() - names
    }
    call_modules = torch.vmap(lambda by_name, x: functional_call(template, by_name, (x,)))
    return lambda weights, x: call_modules(dict(zip(names, weights, strict=True)) | constants, x)


def list_trainable_weights(module: nn.Module) -> list[nn.Parameter]:
    """Return the parameters of `module` that require gradients."""
    return [weight for weight in module.parameters() if weight.requires_grad]


class StackedTrainer:
    """Trains `modules` in place, on `x` and `y` of shape (networks, samples, columns).

    Each network has its own data, batches and optimizer state, so one that diverges affects no
    other. The modules and the data must be on one device. On a GPU, the step for each of
    `batch_sizes` is captured in a CUDA graph.
    """

    def __init__(
        self,
        modules: Sequence[nn.Module],
        forward: StackedForward,
        x: Tensor,
        y: Tensor,
        rule: UpdateRule,
        batch_sizes: Sequence[int],
    ) -> None:
        self._modules, self._forward, self._rule = modules, forward, rule
        self._x, self._y = x.flatten(0, 1), y.flatten(0, 1)
        self._row_offsets = x.shape[1] * torch.arange(len(modules), device=x.device)[:, None]
        groups = list(zip(*map(list_trainable_weights, modules), strict=True))
        stacks = [torch.stack(group).detach() for group in groups]
        # The optimizer updates one flat vector, of which all weights are views.
        self._flat_weights = torch.cat([stack.flatten() for stack in stacks])
        segments = torch.split(self._flat_weights, [stack.numel() for stack in stacks])
        self._weights = []
        for group, segment, stack in zip(groups, segments, stacks, strict=True):
            self._weights.append(segment.view_as(stack).detach().requires_grad_())
            for weight, view in zip(group, segment.view_as(stack), strict=True):
                weight.data = view
        self._moments = self._flat_weights.new_zeros(2, len(self._flat_weights)).unbind()
        self._step_count = 0
        self._step_functions = {size: self._make_step_function(size) for size in batch_sizes}

    def train_steps(
        self, rows: Tensor, batch_sizes: Sequence[int], learning_rates: Sequence[float]
    ) -> None:
        """Run one step for each batch in `rows`, of shape (networks, steps, padded batch size).

        It returns when the device has finished, so that the caller can read a clock.
        """
        indices = rows.to(self._x.device).transpose(0, 1) + self._row_offsets
        factors = self._x.new_tensor(list(map(self._compute_step_factors, learning_rates)))
        for batch, size, step_factors in zip(
            indices.contiguous(), batch_sizes, factors, strict=True
        ):
            self._step_functions[size](batch[:, :size], step_factors)
        if self._x.is_cuda:
            torch.cuda.synchronize()

    def release_modules(self) -> None:
        """Give each module its own memory, so that it no longer refers to the whole stack."""
        for module in self._modules:
            for weight in list_trainable_weights(module):
                weight.data = weight.data.clone()

    def _compute_step_factors(self, learning_rate: float) -> tuple[float, float]:
        """Advance the step count, and return the factors of the update and of the weights."""
        self._step_count += 1
        correction = 1.0
        if self._rule.betas:
            beta1, beta2 = (beta**self._step_count for beta in self._rule.betas)
            correction = sqrt(1 - beta2) / (1 - beta1)
        return -learning_rate * correction, 1 - learning_rate * self._rule.weight_decay

    def _make_step_function(self, batch_size: int) -> Callable[[Tensor, Tensor], None]:
        # Each network's loss is the mean over its own batch and outputs.
        loss_gradient = self._y.new_full((), 1 / (batch_size * self._y.shape[1]))
        if not self._x.is_cuda:
            return lambda rows, factors: self._run_step(rows, factors, loss_gradient)
        static_rows = self._row_offsets.repeat(1, batch_size)
        static_factors = self._x.new_tensor([0, 1])  # a step that leaves the weights unchanged
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_STEP_COUNT):
                self._run_step(static_rows, static_factors, loss_gradient)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph):
            self._run_step(static_rows, static_factors, loss_gradient)
        torch._foreach_zero_(self._moments)
        torch.cuda.synchronize()

        # The default argument keeps a tensor alive that the graph reads.
        def replay_step(rows: Tensor, factors: Tensor, _: Tensor = loss_gradient) -> None:
            static_rows.copy_(rows)
            static_factors.copy_(factors)
            graph.replay()

        return replay_step

    def _run_step(self, rows: Tensor, factors: Tensor, loss_gradient: Tensor) -> None:
        indices, shape = rows.flatten(), (*rows.shape, -1)
        output = self._forward(self._weights, self._x.index_select(0, indices).view(shape))
        y = self._y.index_select(0, indices).view(output.shape)
        arguments = loss_gradient, output.detach(), y, _REDUCTION_NONE
        output_gradient = (
            torch.ops.aten.mse_loss_backward.default(*arguments)
            if self._rule.loss == "mse"
            else torch.ops.aten.smooth_l1_loss_backward.default(*arguments, 1.0)
        )
        gradients = torch.autograd.grad(output, self._weights, output_gradient)
        update = torch.cat([gradient.flatten() for gradient in gradients])
        if betas := self._rule.betas:
            first_moments, second_moments = self._moments
            first_moments.lerp_(update, 1 - betas[0])
            second_moments.lerp_(update.square_(), 1 - betas[1])
            denominators = torch.sqrt(second_moments, out=update).add_(self._rule.epsilon)
            torch.div(first_moments, denominators, out=update)
        if self._rule.weight_decay:
            self._flat_weights.mul_(factors[1])
        self._flat_weights.addcmul_(update, factors[0])

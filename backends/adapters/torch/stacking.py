"""Deciding whether networks can be trained as a stack, and feeding a stack its batches."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn

from ....core.code_fingerprints import compute_code_digests
from ....core.errors import NotStackableError
from ...neural.batches import ADAM_BETAS, ADAM_EPSILON
from ...neural.training import Trainer, TrainingPlan
from .module import TorchNetwork
from .stacked import (
    StackedForward,
    StackedTrainer,
    UpdateRule,
    list_trainable_weights,
    make_mlp_forward,
    make_module_forward,
)

# The bytes of weights, optimizer state and activations in one stack. On a CPU, a stack that
# outgrows the cache gets slower; benchmarks/stacked_training.py measures that.
_MAX_STACK_BYTES = {"cpu": 4e6, "cuda": 4e9}


class StackTrainer(Trainer):
    """Trains `networks` together. Their `plans` may differ only in their seeds and data values.

    It raises `NotStackableError` if vectorizing the modules could change what they compute.
    """

    def __init__(self, plans: Sequence[TrainingPlan], networks: Sequence[TorchNetwork]) -> None:
        self.network, config, device = networks[0], plans[0].config, plans[0].device
        self._modules = [network.native.to(device).train() for network in networks]
        self._schedules = [plan.make_batch_schedule(self.network.dtype) for plan in plans]
        x, y = (
            torch.from_numpy(np.array(arrays, self.network.dtype)).to(device)
            for arrays in ([plan.x for plan in plans], [plan.y for plan in plans])
        )
        batch_sizes = {self._schedules[0].batch_size, self._schedules[0].short_batch_size} - {0}
        betas = ADAM_BETAS if config.optimizer == "adam" else None
        rule = UpdateRule(config.loss, betas, ADAM_EPSILON, config.weight_decay)
        if self.network.is_builtin:
            forward = make_mlp_forward(self._modules)
        else:
            forward = _make_verified_forward(self._modules, x[:, : max(batch_sizes)])
        self._trainer = StackedTrainer(self._modules, forward, x, y, rule, list(batch_sizes))

    def run(self) -> Iterator[int]:
        for chunks in zip(*self._schedules, strict=True):
            first = chunks[0]
            rows = torch.from_numpy(np.array([chunk.rows for chunk in chunks]))
            self._trainer.train_steps(
                rows, first.batch_sizes.tolist(), first.learning_rates.tolist()
            )
            yield first.first_step + len(first)
        self._trainer.release_modules()
        for module in self._modules:
            module.eval().cpu()


def choose_stack_size(plan: TrainingPlan, network: TorchNetwork) -> int:
    """Return how many networks like `network` one stack should hold at most."""
    saved_sizes: list[int] = []

    def record_size(tensor: Tensor) -> Tensor:
        saved_sizes.append(tensor.nbytes if tensor.shape[:1] == x.shape[:1] else 0)
        return tensor

    x = torch.from_numpy(plan.x[: plan.config.batch_size].astype(network.dtype))
    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        network.native.eval()(x)
    # Each weight has a gradient and two moments.
    byte_count = sum(saved_sizes) + 4 * network.parameter_count * x.element_size()
    return max(int(_MAX_STACK_BYTES[plan.device] / byte_count), 1)


def _make_verified_forward(modules: Sequence[nn.Module], x: Tensor) -> StackedForward:
    """Return the vectorized forward pass, once it agrees with each module on its rows of `x`."""
    try:
        if reason := _find_hidden_state(modules, x):
            raise NotStackableError(reason)
        forward = make_module_forward(modules)
        groups = zip(*map(list_trainable_weights, modules), strict=True)
        weights = [torch.stack(group).detach() for group in groups]
        # A zero output layer would mask the earlier ones, so the comparison perturbs the weights.
        generator = torch.Generator(x.device).manual_seed(0)
        weights = [
            (w + 0.1 * torch.empty_like(w).normal_(generator=generator)).requires_grad_()
            for w in weights
        ]
        # vmap raises for random draws, and for control flow that depends on the data.
        output = forward(weights, x.clone())
        gradients = torch.autograd.grad(output.sum(), weights)
        for index, module in enumerate(modules):
            expected = _compute_gradients(module, [weight[index] for weight in weights], x[index])
            tolerance = torch.finfo(x.dtype).eps ** 0.5
            for gradient, reference in zip(gradients, expected, strict=True):
                if not (gradient[index] - reference).norm() <= tolerance * (1 + reference.norm()):
                    raise NotStackableError("the vectorized gradients differ")
    except Exception as error:
        raise NotStackableError(str(error)) from error
    return forward


def _compute_gradients(module: nn.Module, weights: Sequence[Tensor], x: Tensor) -> Sequence[Tensor]:
    names = [name for name, weight in module.named_parameters() if weight.requires_grad]
    output = torch.func.functional_call(
        module, dict(zip(names, weights, strict=True)), (x.clone(),)
    )
    return torch.autograd.grad(output.sum(), weights)


def _find_hidden_state(modules: Sequence[nn.Module], x: Tensor) -> str | None:
    """Return why one forward pass cannot stand for those of all `modules`, or None."""
    template = modules[0]
    has_hooks = [
        value
        for owner in (nn.modules.module, *template.modules())
        for name, value in vars(owner).items()
        if name.endswith("_hooks") and ("forward" in name or "backward" in name)
    ] + [
        weight._backward_hooks or weight._post_accumulate_grad_hooks
        for weight in template.parameters()
    ]
    if any(has_hooks):
        return "the module has hooks"
    if len(set(map(_serialize_attributes, modules))) > 1:
        return "the modules differ in attributes that are neither parameters nor buffers"

    def read_state() -> list[Any]:
        tensors = [tensor.tolist() for tensor in template.buffers()]
        versions = [weight._version for weight in template.parameters()]
        generators = random.getstate(), cloudpickle.dumps(np.random.get_state())
        variables = compute_code_digests([type(layer) for layer in template.modules()])
        return [_serialize_attributes(template), tensors, versions, generators, variables]

    state = read_state()
    template(x[0].clone())
    return "a forward pass changes the module's state" if read_state() != state else None


def _serialize_attributes(module: nn.Module) -> bytes:
    """Pickle each submodule's class and attributes, apart from its registered tensors."""
    excluded = ("_parameters", "_buffers", "_modules")
    return bytes(cloudpickle.dumps([
        (type(layer), {
            name: value.tolist() if isinstance(value, Tensor) else value
            for name, value in vars(layer).items() if name not in excluded
        })
        for layer in module.modules()
    ]))  # fmt: skip

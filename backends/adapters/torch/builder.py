"""Building the Torch module for an `mlp` or a user's builder."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from ....core.errors import ModelError
from ....core.seeding import seed_global_rngs
from ...neural.mlp_architecture import MlpArchitecture
from ...neural.training import REUSED_LAYERS_MESSAGE, TrainingPlan
from ...neural.training_config import DType
from .module import ACTIVATIONS, TorchNetwork


def build_network(plan: TrainingPlan) -> TorchNetwork:
    """Build the network of `plan`, with its initial weights."""
    dtype, architecture = plan.config.dtype or "float64", plan.architecture
    if not isinstance(architecture, MlpArchitecture):
        return _build_custom_network(architecture, plan)
    network = build_mlp(architecture, plan.x.shape[1], plan.y.shape[1], dtype)
    network.set_state(plan.initialize_weights())
    return network


def build_mlp(
    architecture: MlpArchitecture, input_count: int, output_count: int, dtype: DType
) -> TorchNetwork:
    """Build the layers of `architecture`, with arbitrary weights."""
    modules: list[nn.Module] = []
    for fan_in, fan_out in architecture.compute_layer_shapes(input_count, output_count):
        linear = nn.Linear(fan_in, fan_out, dtype=getattr(torch, dtype))
        modules += [linear, ACTIVATIONS[architecture.activation](architecture.omega)]
    return TorchNetwork(nn.Sequential(*modules[:-1]), dtype, (output_count,), is_builtin=True)


def _build_custom_network(builder: Callable[[int], Any], plan: TrainingPlan) -> TorchNetwork:
    """Validate `builder` on throwaway modules, so that the result depends only on the seed."""
    probe_x, dtype = plan.x[:3], plan.config.dtype or "float64"

    def build_module() -> nn.Module:
        if not isinstance(module := builder(probe_x.shape[1]), nn.Module):
            raise ModelError(
                f"build must return a torch.nn.Module; it returned {type(module).__name__}"
            )
        return module

    with seed_global_rngs(plan.seed), torch.random.fork_rng(devices=()):
        reference = build_module()
        probe_network = _make_isolated_network(build_module(), reference, dtype)
        try:
            output = probe_network.predict(probe_x)
        except RuntimeError:
            if plan.config.dtype:
                raise
            # It casts to float32 inside, or holds float32 constants. Any other error recurs.
            dtype = "float32"
            output = _make_isolated_network(build_module(), reference, dtype).predict(probe_x)
    plan.validate_output_shape(output.shape, len(probe_x))
    network = _make_isolated_network(build_module(), reference, dtype)
    network.output_shape = output.shape[1:]
    if any(map(nn.parameter.is_lazy, network.native.parameters())):
        network.predict(probe_x)
    for weight in network.native.parameters():  # the fused optimizer needs contiguous memory
        weight.data = weight.data.contiguous()
    if not any(weight.requires_grad for weight in network.native.parameters()):
        raise ModelError("the module has no trainable parameters")
    return network


def _make_isolated_network(module: nn.Module, reference: nn.Module, dtype: DType) -> TorchNetwork:
    """Cast `module` to `dtype`, after copying the frozen parts that it shares with `reference`.

    Otherwise training would change their buffers for the next seed, and the cast their dtype.
    """
    shared_ids = set(map(id, (*reference.modules(), *reference.parameters(), *reference.buffers())))
    if any(weight.requires_grad and id(weight) in shared_ids for weight in module.parameters()):
        raise ModelError(REUSED_LAYERS_MESSAGE)
    if any(tensor.is_complex() for tensor in (*module.parameters(), *module.buffers())):
        raise ModelError(
            "the module has complex tensors, which `build` does not support; use `train` instead"
        )
    memo: dict[int, Any] = {}
    for iter_members in (module.named_modules, module.named_parameters, module.named_buffers):
        for path, member in list(iter_members(remove_duplicate=False)):
            if path and id(member) in shared_ids:
                parent_path, _, name = path.rpartition(".")
                setattr(module.get_submodule(parent_path), name, deepcopy(member, memo))
    return TorchNetwork(module.to(getattr(torch, dtype)), dtype)

"""A Torch module as a `Network`, and the activations that Torch lacks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn

from ....core.arrays import Array
from ....core.errors import ModelError
from ...neural.mlp_architecture import LEAKY_RELU_SLOPE, Activation
from ...neural.training import Network, NetworkState


class Sine(nn.Module):
    """The SIREN activation, sin(omega z)."""

    def __init__(self, omega: float) -> None:
        super().__init__()
        self.omega = omega

    def forward(self, z: Tensor) -> Tensor:
        return torch.sin(self.omega * z)


class Snake(Sine):
    """The Snake activation, z + sin(omega z)^2 / omega."""

    def forward(self, z: Tensor) -> Tensor:
        return z + super().forward(z).square() / self.omega


class Product(nn.Module):
    """The elementwise product of the two halves of the last axis."""

    def forward(self, z: Tensor) -> Tensor:
        left, right = z.chunk(2, dim=-1)
        return left * right


# Each factory takes the frequency `omega`.
ACTIVATIONS: dict[Activation, Callable[[float], nn.Module]] = {
    "identity": lambda _: nn.Identity(),
    "relu": lambda _: nn.ReLU(),
    "tanh": lambda _: nn.Tanh(),
    "sigmoid": lambda _: nn.Sigmoid(),
    "gelu": lambda _: nn.GELU(),
    "silu": lambda _: nn.SiLU(),
    "leaky_relu": lambda _: nn.LeakyReLU(LEAKY_RELU_SLOPE),
    "sine": Sine,
    "snake": Snake,
    "product": lambda _: Product(),
}


@dataclass(eq=False, repr=False)
class TorchNetwork(Network):
    """A Torch module as a `Network`."""

    native: nn.Module
    output_shape: tuple[int, ...] = ()  # for one row
    is_builtin: bool = False  # whether it is an `mlp`

    @property
    def parameter_count(self) -> int:
        return sum(weight.numel() for weight in self.native.parameters() if weight.requires_grad)

    def predict(self, x: Array) -> Any:
        self.native.eval()
        with torch.no_grad():
            output = self.native(torch.from_numpy(x.astype(self.dtype)))
        if not isinstance(output, Tensor):
            raise ModelError(
                f"the module must return a tensor; it returned {type(output).__name__}"
            )
        return output.detach().numpy()  # a forward pass may re-enable gradients

    def get_state(self) -> NetworkState:
        if self.is_builtin:  # Torch stores weights as (outputs, inputs)
            return [tensor.detach().cpu().numpy().T.copy() for tensor in self._list_state_tensors()]
        return [tensor.detach().to("cpu", copy=True) for tensor in self._list_state_tensors()]  # type: ignore[misc]

    def set_state(self, state: NetworkState) -> None:
        for tensor, values in zip(self._list_state_tensors(), state, strict=True):
            tensor.data = (
                torch.tensor(values.T, dtype=tensor.dtype).contiguous()
                if self.is_builtin
                else cast(Tensor, values).clone()
            )

    def _list_state_tensors(self) -> list[Tensor]:
        return [*self.native.parameters(), *self.native.buffers()]

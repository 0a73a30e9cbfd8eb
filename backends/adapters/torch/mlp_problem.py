"""A single-output `mlp` as a least-squares problem, with a Jacobian from one backward pass."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...neural.mlp_architecture import MlpArchitecture
from .module import ACTIVATIONS


class MlpProblem:
    """The residuals of `architecture` on `x` (inputs, rows) and `y` (rows,).

    A position holds each layer's (inputs + 1, outputs) matrix, whose last row is the bias.
    """

    def __init__(self, architecture: MlpArchitecture, x: Tensor, y: Tensor) -> None:
        self._x, self._y = x, y
        self._activate = ACTIVATIONS[architecture.activation](architecture.omega).forward
        self._shapes = [
            (rows + 1, columns) for rows, columns in architecture.compute_layer_shapes(len(x))
        ]
        self._sizes = [rows * columns for rows, columns in self._shapes]

    def split_layers(self, position: Tensor) -> list[Tensor]:
        """Return views of each layer's matrix in `position`."""
        segments = torch.split(position, self._sizes)
        return [segment.view(shape) for segment, shape in zip(segments, self._shapes, strict=True)]

    def compute_residual(self, position: Tensor) -> Tensor:
        """Return the predictions at `position` minus the targets."""
        return self._run_forward(self.split_layers(position))[1][-1][0] - self._y

    def compute_jacobian(self, position: Tensor) -> Tensor:
        """Return the (rows, weights) derivatives of the residuals at `position`."""
        inputs, outputs = self._run_forward(self.split_layers(position.detach().requires_grad_()))
        # Rows are independent, so the gradient of their sum holds each row's own derivatives.
        adjoints = torch.autograd.grad(outputs[-1].sum(), outputs)
        jacobian = position.new_empty(len(position), len(self._y))
        blocks = torch.split(jacobian, self._sizes)
        for block, shape, values, adjoint in zip(
            blocks, self._shapes, inputs, adjoints, strict=True
        ):
            block = block.view(*shape, -1)
            torch.mul(values.detach()[:, None], adjoint, out=block[:-1])
            block[-1] = adjoint
        return jacobian.T

    def _run_forward(self, layers: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Return each linear layer's inputs and outputs, of shape (units, rows)."""
        inputs, outputs = list[Tensor](), list[Tensor]()
        for layer in layers:
            inputs.append(self._activate(outputs[-1]) if outputs else self._x)
            outputs.append(torch.addmm(layer[-1, :, None], layer[:-1].T, inputs[-1]))
        return inputs, outputs

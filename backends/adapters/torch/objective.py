"""The full-batch loss of a Torch module, for L-BFGS."""

import torch

from ....core.arrays import Array
from ...neural.lbfgs import Objective
from ...neural.training import TrainingPlan
from .module import TorchNetwork
from .stacked import list_trainable_weights
from .trainer import LOSS_FUNCTIONS


class TorchObjective(Objective):
    """The loss of `network` in evaluation mode, since a line search needs a fixed function."""

    def __init__(self, plan: TrainingPlan, network: TorchNetwork) -> None:
        self.network = network
        self._weights = list_trainable_weights(network.native.eval())
        self._x, self._y = (
            torch.from_numpy(values.astype(network.dtype)) for values in (plan.x, plan.y)
        )
        self._loss_function = LOSS_FUNCTIONS[plan.config.loss]

    def get_weights(self) -> list[Array]:
        return [weight.detach().numpy().copy() for weight in self._weights]

    def set_weights(self, weights: list[Array]) -> None:
        for weight, values in zip(self._weights, weights, strict=True):
            weight.detach().copy_(torch.as_tensor(values))

    def compute_loss(self) -> tuple[float, list[Array]]:
        output = self.network.native(self._x.clone())  # it may write to its input
        loss = self._loss_function(output, self._y.view_as(output))
        gradients = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        return loss.item(), [gradient.to_dense().numpy() for gradient in gradients]

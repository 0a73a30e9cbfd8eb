"""The base class of the Torch trainers, which manages the device."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ...neural.training import Trainer, TrainingPlan
from .module import TorchNetwork

LOSS_FUNCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mse": nn.functional.mse_loss,
    "smooth_l1": nn.functional.smooth_l1_loss,
}

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)

type Batch = tuple[Tensor, Tensor, float]  # inputs, targets and the learning rate


class TorchTrainer(Trainer):
    """Trains `network` on the device of `plan`, and then returns it to the CPU."""

    network: TorchNetwork

    def __init__(self, plan: TrainingPlan, network: TorchNetwork) -> None:
        self.network, self._plan = network, plan
        network.native.to(plan.device)

    def run(self) -> Iterator[int]:
        for step in self._run_steps():
            if self._plan.device == "cuda":
                torch.cuda.synchronize()  # the caller reads a clock
            yield step
        self.network.native.eval().cpu()

    @abstractmethod
    def _run_steps(self) -> Iterator[int]:
        """Train, yielding as `run` does."""

    def _iter_chunks(self) -> Iterator[tuple[list[Batch], int]]:
        """Yield the batches of each chunk of steps, with the step count at its end."""
        schedule = self._plan.make_batch_schedule(self.network.dtype)
        batch_size = schedule.batch_size
        for chunk in schedule:
            x, y = (torch.from_numpy(values).to(self._plan.device) for values in (chunk.x, chunk.y))
            batches = zip(
                x.unbind(),
                y.view(-1, batch_size, *self.network.output_shape).unbind(),
                chunk.batch_sizes.tolist(),
                chunk.learning_rates.tolist(),
                strict=True,
            )
            yield (
                [
                    (x, y, rate) if size == batch_size else (x[:size], y[:size], rate)
                    for x, y, size, rate in batches
                ],
                chunk.first_step + len(chunk),
            )


def forward_single_row(module: nn.Module, x: Tensor) -> Any:
    """Call `module` with batch normalization in evaluation mode, since one row has no variance."""
    batch_norms = [
        layer for layer in module.modules() if isinstance(layer, _BATCH_NORMS) and layer.training
    ]
    for layer in batch_norms:
        layer.training = False
    output = module(x)
    for layer in batch_norms:
        layer.training = True
    return output

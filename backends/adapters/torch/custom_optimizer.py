"""Training with any `torch.optim.Optimizer`, on the same batches as the built-in optimizers."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ....core.errors import ModelError
from ....core.imports import get_callable_name, get_parameters, resolve_function
from ...neural.training import TrainingPlan
from .module import TorchNetwork
from .stacked import list_trainable_weights
from .trainer import LOSS_FUNCTIONS, TorchTrainer, forward_single_row


class CustomOptimizerTrainer(TorchTrainer):
    """Trains with the optimizer class of `plan.config`, which receives a closure at each step."""

    def __init__(self, plan: TrainingPlan, network: TorchNetwork) -> None:
        super().__init__(plan, network)
        config = plan.config
        assert not isinstance(config.optimizer, str)
        optimizer_class = resolve_function(config.optimizer)
        self._weights = list_trainable_weights(network.native)
        parameters = get_parameters(optimizer_class)
        accepts_rate = "lr" in parameters or any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
        )
        options = {"lr": config.learning_rate} if accepts_rate else {}
        self._optimizer = optimizer_class(self._weights, **options | config.optimizer_options)
        if not isinstance(self._optimizer, torch.optim.Optimizer):
            raise ModelError(
                f"optimizer={get_callable_name(config.optimizer)} must create a "
                f"torch.optim.Optimizer; it returned {type(self._optimizer).__name__}"
            )
        self._accepts_closure = bool(get_parameters(self._optimizer.step))

    def _run_steps(self) -> Iterator[int]:
        config, groups = self._plan.config, self._optimizer.param_groups
        initial_rates = [group.get("lr") or config.learning_rate for group in groups]
        for batches, step_count in self._iter_chunks():
            self._set_training_mode(True)
            for x, y, learning_rate in batches:
                factor = learning_rate / config.learning_rate
                for group, rate in zip(groups, initial_rates, strict=True):
                    if config.has_rate_schedule:
                        group["lr"] = rate * factor
                self._run_step(x, y, initial_rates[0] * factor * config.weight_decay)
            self._set_training_mode(False)
            yield step_count

    def _set_training_mode(self, is_training: bool) -> None:
        self.network.native.train(is_training)
        # A schedule-free optimizer evaluates at other weights than it trains at.
        if switch_mode := getattr(self._optimizer, "train" if is_training else "eval", None):
            switch_mode()

    def _run_step(self, x: Tensor, y: Tensor, decay: float) -> None:
        """Compute the gradients first, since an optimizer may need them or ignore its closure."""
        unused_losses = [self._compute_gradients(x, y)]
        with torch.no_grad():
            for weight in self._weights if decay else ():
                weight.mul_(1 if weight.grad is None else 1 - decay)
            saved_weights = [weight.clone() for weight in self._weights]

        def evaluate_closure() -> Tensor:
            loss = unused_losses.pop() if unused_losses else None
            if loss is not None and all(
                map(torch.equal, self._weights, saved_weights, strict=True)
            ):
                return loss
            return self._compute_gradients(x, y)

        self._optimizer.step(*[evaluate_closure] * self._accepts_closure)

    @torch.enable_grad()
    def _compute_gradients(self, x: Tensor, y: Tensor) -> Tensor:
        module, x = self.network.native, x.clone()  # it may write to its input
        self._optimizer.zero_grad()
        output = forward_single_row(module, x) if len(x) == 1 else module(x)
        loss = LOSS_FUNCTIONS[self._plan.config.loss](output, y.view_as(output))
        loss.backward()  # type: ignore[no-untyped-call]
        return loss

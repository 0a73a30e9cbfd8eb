"""The Torch adapter."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import batched
from math import ceil
from typing import Any

import torch

from ....core.arrays import Array
from ....core.errors import NotStackableError, SpecError
from ....core.seeding import seed_global_rngs
from ...interfaces import Predictor
from ...neural.lbfgs import LbfgsTrainer
from ...neural.training import Trainer, TrainingPlan
from ...registry import Adapter
from .builder import build_network
from .custom_optimizer import CustomOptimizerTrainer
from .gradient_descent import GradientDescentTrainer
from .levenberg_marquardt import LevenbergMarquardtTrainer
from .module import TorchNetwork
from .objective import TorchObjective
from .stacking import StackTrainer, choose_stack_size


class _TorchAdapter(Adapter):
    @contextmanager
    def override_global_state(self, seed: int) -> Iterator[None]:
        thread_count = torch.get_num_threads()
        generators = [torch.default_generator, *torch.cuda.default_generators]
        states = [generator.get_state() for generator in generators]
        torch.set_num_threads(1)
        for generator in generators:
            generator.manual_seed(seed)
        try:
            with torch.enable_grad():  # the caller may have disabled gradients
                yield
        finally:
            torch.set_num_threads(thread_count)
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)

    def require_gpu(self, *, initialize: bool) -> None:
        if not torch.cuda.is_available():
            raise SpecError(f"is 'cuda', but Torch {torch.__version__} finds no GPU", "device")
        if initialize:  # loads cuBLAS, which must count as neither training time nor a leak
            (torch.ones(2, 2, device="cuda") @ torch.ones(2, 2, device="cuda")).cpu()

    def get_gpu_name(self) -> str:
        return torch.cuda.get_device_name()

    def wrap_predictor(self, predictor: Predictor) -> Predictor:
        return partial(_predict_without_gradients, predictor)

    def build_network(self, plan: TrainingPlan) -> TorchNetwork:
        return build_network(plan)

    def create_trainer(self, plan: TrainingPlan) -> Trainer:
        optimizer = plan.config.optimizer
        if optimizer == "lm":
            return LevenbergMarquardtTrainer(plan, build_network(plan))
        if optimizer == "lbfgs":
            return LbfgsTrainer(plan, TorchObjective(plan, build_network(plan)))
        if not isinstance(optimizer, str):
            return CustomOptimizerTrainer(plan, build_network(plan))
        if plan.device == "cuda":  # a stack of one runs as a CUDA graph
            with suppress(NotStackableError), seed_global_rngs(plan.seed), torch.random.fork_rng():
                return StackTrainer([plan], [build_network(plan)])
        return GradientDescentTrainer(plan, build_network(plan))

    def iter_stack_trainers(
        self, plans: Sequence[TrainingPlan], networks: Sequence[TorchNetwork]
    ) -> Iterator[tuple[Trainer, Sequence[int]]]:
        stack_count = ceil(len(plans) / choose_stack_size(plans[0], networks[0]))
        for indices in batched(range(len(plans)), ceil(len(plans) / stack_count), strict=False):
            yield StackTrainer([plans[i] for i in indices], [networks[i] for i in indices]), indices


ADAPTER = _TorchAdapter()


def _predict_without_gradients(predictor: Predictor, x: Array) -> Any:
    with torch.no_grad():
        output = predictor(x)
    return output.detach().cpu().numpy() if isinstance(output, torch.Tensor) else output

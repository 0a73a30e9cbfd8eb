"""The steps around each framework's training loop: standardization, timing and snapshots."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.timer import Duration, Timer
from .. import registry
from ..interfaces import (
    BackendName,
    Device,
    FitMetadata,
    FitRequest,
    FitResult,
    Predictor,
    check_output_shape,
)
from .batches import BatchSchedule, compute_snapshot_steps
from .mlp_architecture import Layer, MlpArchitecture, MlpDecomposition
from .training_config import DType, TrainingConfig

NetworkState = list[Array]

REUSED_LAYERS_MESSAGE = (
    "build must create new layers on every call; two calls returned the same trainable weights"
)


@dataclass(frozen=True)
class TrainingPlan:
    """Everything that a `Trainer` needs for one fit."""

    config: TrainingConfig
    architecture: MlpArchitecture | Callable[[int], Any]  # a user's builder takes the input count
    x: Array  # (samples, inputs), scaled
    y: Array  # (samples, outputs), scaled
    seed: int
    device: Device = "cpu"

    def initialize_weights(self) -> NetworkState:
        """Return the initial state of an `mlp`, which is the same on every backend."""
        assert isinstance(self.architecture, MlpArchitecture)
        return self.architecture.initialize_weights(self.x.shape[1], self.y.shape[1], self.seed)

    def validate_output_shape(self, shape: Sequence[int], row_count: int) -> None:
        """Raise `ModelError` unless `shape` is a valid output shape for `row_count` rows."""
        check_output_shape(shape, row_count, self.y.shape[1:] if self.y.shape[1] > 1 else ())

    def make_batch_schedule(self, dtype: DType) -> BatchSchedule:
        """Return the training batches, cast to `dtype`."""
        x, y = self.x.astype(dtype, copy=False), self.y.astype(dtype, copy=False)
        return BatchSchedule(self.config, x, y, self.seed)


@dataclass(eq=False, repr=False)
class Network(ABC):
    """A framework's model without its training state, so that it can be pickled."""

    native: Any
    dtype: DType

    @property
    @abstractmethod
    def parameter_count(self) -> int:
        """The number of trainable parameters."""

    @abstractmethod
    def predict(self, x: Array) -> Any:
        """Return the outputs for the scaled inputs `x`, in evaluation mode."""

    @abstractmethod
    def get_state(self) -> NetworkState:
        """Return a copy of the variables. For an `mlp`: weights (inputs, outputs), biases, ..."""

    @abstractmethod
    def set_state(self, state: NetworkState) -> None:
        """Load a `state` in the format that `get_state` returns."""


class Trainer(ABC):
    """Trains one network. Setup belongs in `__init__`, so that timing `run` measures training."""

    network: Network

    @abstractmethod
    def run(self) -> Iterator[int]:
        """Train, yielding the number of completed steps at least at every snapshot step."""

    def get_state(self) -> NetworkState:
        """Return the network's current state while `run` is suspended."""
        return self.network.get_state()


@dataclass(frozen=True)
class SnapshotRecorder:
    """The `steps` at which to save a network's state, and the states saved so far."""

    steps: Sequence[int]
    states: dict[int, NetworkState] = field(default_factory=dict)


class StackMember(NamedTuple):
    """An untrained network that will be trained together with those of other seeds."""

    plan: TrainingPlan
    network: Network
    snapshots: SnapshotRecorder


@dataclass(frozen=True)
class Scaling:
    """Standardization: `apply` maps the task's units to a network's, and `undo` inverts it."""

    mean: Array
    std: Array

    @classmethod
    def from_values(cls, values: Array, standardize: bool = True) -> Scaling:
        """Fit to each column of `values`. If `standardize` is false, return the identity."""
        if not standardize:
            return cls(np.zeros(values.shape[1:]), np.ones(values.shape[1:]))
        # A constant column's standard deviation is round-off rather than zero, so test its range.
        std = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0)
        return cls(values.mean(axis=0), std)

    def apply(self, values: Array) -> Array:
        """Standardize `values`."""
        return (values - self.mean) / self.std

    def undo(self, values: Array) -> Array:
        """Convert standardized `values` to the original units."""
        return values * self.std + self.mean


@dataclass(frozen=True)
class ScaledNetwork:
    """A trained network that predicts in the task's units."""

    network: Network
    scaling: tuple[Scaling, Scaling]  # of the inputs and the target
    snapshot_states: dict[int, NetworkState]  # by the number of completed steps

    @property
    def native(self) -> Any:
        """The framework's own model."""
        return self.network.native

    def __call__(self, x: Array) -> Array:
        x_scaling, y_scaling = self.scaling
        return y_scaling.undo(
            np.asarray(self.network.predict(x_scaling.apply(x)), dtype=np.float64)
        )

    def iter_snapshots(self) -> Iterator[tuple[int, Predictor]]:
        """Load each snapshot and yield its step and `self`. The last restores the final state."""
        for step, state in self.snapshot_states.items():
            self.network.set_state(state)
            yield step, self


def fit_network(
    config: TrainingConfig,
    architecture: MlpArchitecture | Callable[[int], Any],
    request: FitRequest,
) -> FitResult:
    """Standardize the data of `request`, and train `architecture` on `request.backend`.

    If the request has a `training_stack`, the network is added to it untrained.
    """
    x_scaling = Scaling.from_values(request.x, config.standardize)
    y_scaling = Scaling.from_values(request.y, config.standardize)
    x, y = x_scaling.apply(request.x), y_scaling.apply(request.y).reshape(len(request.y), -1)
    plan = TrainingPlan(config, architecture, x, y, request.seed, request.device)
    adapter = registry.load_adapter(request.backend)
    steps = compute_snapshot_steps(config.count_steps(len(y))) if request.record_snapshots else []
    snapshots = SnapshotRecorder(steps)
    if request.training_stack is None:
        trainer = adapter.create_trainer(plan)
        network, duration = trainer.network, run_trainer(trainer, [(snapshots, trainer.get_state)])
    else:
        network, duration = adapter.build_network(plan), Duration()
        request.training_stack.append(StackMember(plan, network, snapshots))
    predictor = ScaledNetwork(network, (x_scaling, y_scaling), snapshots.states)
    fitted = build_network_result(predictor, architecture, duration, config.standardize)
    if request.device == "cpu" or config.optimizer == "lbfgs":  # SciPy runs on the CPU
        return fitted
    return replace(fitted, metadata=replace(fitted.metadata, gpu=adapter.get_gpu_name()))


def run_trainer(
    trainer: Trainer, recorders: Sequence[tuple[SnapshotRecorder, Callable[[], NetworkState]]]
) -> Duration:
    """Run `trainer`, and return its duration. Each recorder has a function that reads a state."""
    snapshot_steps = {step for recorder, _ in recorders for step in recorder.steps}
    timer, steps = Timer(), trainer.run()
    while True:
        with timer:  # copying a snapshot does not count as training time
            step = next((step for step in steps if step in snapshot_steps), None)
        if step is None:
            return timer.total
        for recorder, get_state in recorders:
            if step in recorder.steps:
                recorder.states[step] = get_state()


def train_stack(members: Sequence[StackMember], backend: BackendName) -> None:
    """Train the networks of `members` together, wherever their data have the same shapes."""
    groups: dict[Hashable, list[StackMember]] = {}
    for member in members:
        key = member.plan.x.shape, member.plan.y.shape, member.network.dtype
        groups.setdefault(key, []).append(member)
    for group in groups.values():
        plans, networks, recorders = zip(*group, strict=True)
        for trainer, indices in registry.load_adapter(backend).iter_stack_trainers(plans, networks):
            run_trainer(trainer, [(recorders[i], networks[i].get_state) for i in indices])


def build_network_result(
    predictor: ScaledNetwork, architecture: object, duration: Duration, is_standardized: bool
) -> FitResult:
    """Return the fit of `predictor`. A single-output `mlp` also gets a formula and its units."""
    network = predictor.network
    metadata = FitMetadata(dtype=network.dtype, standardized=is_standardized)
    fitted = FitResult(
        predictor, None, duration, network.parameter_count, metadata, network=predictor
    )
    if not isinstance(architecture, MlpArchitecture) or predictor.scaling[1].mean.size > 1:
        return fitted
    decomposition = MlpDecomposition(architecture, partial(_merge_scaling_into_layers, predictor))
    return replace(fitted, decomposition=decomposition, formula_builder=decomposition.build_formula)


def _merge_scaling_into_layers(predictor: ScaledNetwork) -> list[Layer]:
    """Return the network's layers, with both scalings folded into the first and last layers."""
    x_scaling, y_scaling = predictor.scaling
    arrays = [values.astype(np.float64) for values in predictor.network.get_state()]
    layers: list[Layer] = list(zip(arrays[::2], arrays[1::2], strict=True))
    weights, biases = layers[0]
    layers[0] = (
        weights / x_scaling.std[:, None],
        biases - (x_scaling.mean / x_scaling.std) @ weights,
    )
    weights, biases = layers[-1]
    layers[-1] = weights * y_scaling.std, y_scaling.undo(biases)
    return layers

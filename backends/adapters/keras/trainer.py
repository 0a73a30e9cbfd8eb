"""Training a Keras model in a compiled loop that later seeds and tasks can reuse."""

from collections.abc import Iterator
from hashlib import sha256
from secrets import token_hex
from typing import Any

import cloudpickle
import numpy as np

from ....core.seeding import make_rng
from ...neural.mlp_architecture import MlpArchitecture
from ...neural.training import NetworkState, Trainer, TrainingPlan
from ...neural.training_config import TrainingConfig
from .compiled_loop import CompiledLoop
from .model import KerasNetwork, build_network

_MAX_CACHED_LOOPS = 8
# These fields only affect the loop's input data, so they are not part of the cache key.
_RUNTIME_FIELDS = {"learning_rate", "decay", "schedule", "epochs", "steps", "standardize"}

_loop_cache: dict[str, CompiledLoop] = {}


class KerasTrainer(Trainer):
    """Trains in a cached `CompiledLoop`.

    A loop is bound to the network that it was compiled for. A later fit copies its state into
    that network, trains it, and copies the result back.
    """

    network: KerasNetwork

    def __init__(self, plan: TrainingPlan) -> None:
        self.network = build_network(plan)
        self._batches = batches = plan.make_batch_schedule(self.network.dtype)
        compiled_config = plan.config.model_dump(
            include=TrainingConfig.model_fields.keys() - _RUNTIME_FIELDS
        )
        shapes = plan.x.shape[1], plan.y.shape[1], batches.batch_size, batches.short_batch_size
        is_builtin = isinstance(plan.architecture, MlpArchitecture)
        architecture_key = plan.architecture if is_builtin else _hash_builder(plan.architecture)
        key = repr((compiled_config, architecture_key, self.network.dtype, shapes))
        loop = _loop_cache.pop(key, None)
        if loop and not (is_builtin or _are_networks_equivalent(loop.network, self.network, plan)):
            loop = None
            self.network = build_network(plan)  # the comparison consumed random numbers
        self._loop = loop = loop or CompiledLoop(self.network, plan, batches)
        if loop.is_reusable:
            _loop_cache[key] = loop
        if len(_loop_cache) > _MAX_CACHED_LOOPS:
            del _loop_cache[next(iter(_loop_cache))]

        self._saved_loop_state = loop.network.get_state()
        loop.network.set_state(self.network.get_state())
        loop.reset_optimizer()

    def run(self) -> Iterator[int]:
        try:
            for chunk in self._batches:
                self._loop.train_chunk(chunk)
                yield chunk.first_step + len(chunk)
        finally:
            trained_state = self.get_state()
            self._loop.network.set_state(self._saved_loop_state)
            self.network.set_state(trained_state)
            for variable, value in self.network.shared_variables:
                variable.assign(value)

    def get_state(self) -> NetworkState:
        return self._loop.network.get_state()


def _hash_builder(builder: object) -> str:
    """Return a hash of `builder`. If it cannot be pickled, return a unique token instead."""
    try:
        return sha256(cloudpickle.dumps(builder)).hexdigest()
    except Exception:
        return token_hex()


def _are_networks_equivalent(
    cached_network: KerasNetwork, new_network: KerasNetwork, plan: TrainingPlan
) -> bool:
    """Return whether two networks differ only in the values of their variables.

    A builder may draw constants at random, or read a setting that has changed. A loop compiled
    for `cached_network` would then silently train the wrong function for `new_network`.
    """
    state, variables = new_network.get_state(), cached_network.native.variables
    if [values.shape for values in state] != [tuple(variable.shape) for variable in variables]:
        return False

    # Perturb trainable weights with N(0, 0.3): a zero output layer would mask earlier layers.
    rng = make_rng(0, "stirred weights")
    perturbed_state = [
        values + rng.normal(0, 0.3, values.shape).astype(values.dtype)
        if variable.trainable
        else values
        for values, variable in zip(state, new_network.native.variables, strict=True)
    ]
    x = plan.x[:256].astype(new_network.dtype)
    actual, expected = (
        _probe_network(network, perturbed_state, x) for network in (cached_network, new_network)
    )
    return len(actual) == len(expected) and all(map(np.array_equal, actual, expected, strict=True))


def _probe_network(network: KerasNetwork, state: NetworkState, x: Any) -> list[Any]:
    """Return the outputs on `x`, penalties, trainable flags and constraints under `state`."""
    saved_state, model = network.get_state(), network.native
    network.set_state(state)
    results = [
        *(model(x, training=training) for training in (False, True)),
        sum(model.losses),
        [variable.trainable for variable in model.variables],
        *(weight.constraint(weight) for weight in model.trainable_variables if weight.constraint),
    ]
    network.set_state(saved_state)
    return results

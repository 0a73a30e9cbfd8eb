"""The Keras adapter, on TensorFlow."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
import tensorflow as tf

from ....core.errors import ModelError
from ...neural.lbfgs import LbfgsTrainer
from ...neural.training import Trainer, TrainingPlan
from ...registry import Adapter
from .model import build_network
from .objective import KerasObjective
from .trainer import KerasTrainer


class _KerasAdapter(Adapter):
    @contextmanager
    def override_global_state(self, seed: int) -> Iterator[None]:
        # Building a model changes Keras's global dtype, which must not leak to the caller.
        floatx, policy = keras.config.floatx(), keras.config.dtype_policy()
        try:
            with tf.device("CPU"):
                yield
        finally:
            keras.config.set_floatx(floatx)
            keras.config.set_dtype_policy(policy)

    def create_trainer(self, plan: TrainingPlan) -> Trainer:
        if (keras_backend := keras.backend.backend()) != "tensorflow":
            raise ModelError(
                f"this process runs Keras on {keras_backend}; set KERAS_BACKEND=tensorflow"
            )
        if plan.config.optimizer == "lbfgs":
            return LbfgsTrainer(plan, KerasObjective(plan, build_network(plan)))
        return KerasTrainer(plan)


ADAPTER = _KerasAdapter()

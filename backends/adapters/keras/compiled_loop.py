"""A training loop that runs many Keras steps in one XLA program, to avoid per-step overhead."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ...neural.batches import ADAM_BETAS, ADAM_EPSILON, BatchSchedule, Chunk
from ...neural.mlp_architecture import MlpArchitecture
from ...neural.training import TrainingPlan
from ...neural.training_config import TrainingConfig
from .model import KerasNetwork
from .objective import make_loss_function

_STATEFUL_RANDOM_OPS = ("Random", "TruncatedNormal", "ParameterizedTruncatedNormal", "Multinomial")


class CompiledLoop:
    """A network, its optimizer and their compiled training loop.

    `is_reusable` says whether a later fit can run the same loop reproducibly.
    """

    def __init__(self, network: KerasNetwork, plan: TrainingPlan, batches: BatchSchedule) -> None:
        self.network = network
        self._is_user_defined = not isinstance(plan.architecture, MlpArchitecture)
        self._batch_size, self._short_batch_size = batches.batch_size, batches.short_batch_size
        self._loss = make_loss_function(network, plan.config)
        self._optimizer = _build_optimizer(plan.config)
        self._optimizer.build(network.native.trainable_variables)
        self._initial_optimizer_state = [variable.numpy() for variable in self._optimizer.variables]
        # XLA recompiles for each new shape, so every chunk is copied into fixed-size buffers.
        step_count = batches.steps_per_chunk
        self._buffers = (
            np.zeros((step_count, self._batch_size, plan.x.shape[1]), network.dtype),
            np.zeros((step_count, self._batch_size, plan.y.shape[1]), network.dtype),
            np.zeros(step_count, np.int32),
            np.zeros(step_count, network.dtype),
        )
        try:
            self._compile_loop(use_xla=True)
        except tf.errors.InvalidArgumentError, tf.errors.UnimplementedError:
            self._compile_loop(use_xla=False)  # some layer has no XLA kernel

    def reset_optimizer(self) -> None:
        """Restore the optimizer's variables to their initial values."""
        for variable, value in zip(
            self._optimizer.variables, self._initial_optimizer_state, strict=True
        ):
            variable.assign(value)

    def train_chunk(self, chunk: Chunk) -> None:
        """Run the training steps of `chunk`, and wait for them to finish."""
        arrays = (chunk.x, chunk.y, chunk.batch_sizes, chunk.learning_rates)
        for buffer, values in zip(self._buffers, arrays, strict=True):
            buffer[: len(chunk)] = values
        self._call_compiled_loop(len(chunk))

    def _compile_loop(self, use_xla: bool) -> None:
        # User-defined layers may use Python control flow, which needs AutoGraph.
        function = tf.function(
            self._run_steps, jit_compile=use_xla, autograph=self._is_user_defined
        )
        # A concrete function skips the search for a matching trace on every call.
        self._concrete_function = function.get_concrete_function(*self._buffers, np.int32(0))
        # XLA ignores the seed of TensorFlow's stateful random ops, and a reused loop would
        # continue their random sequence instead of restarting it.
        self.is_reusable = not (self._is_user_defined and self._has_stateful_random_ops())
        if use_xla and not self.is_reusable:
            self._compile_loop(use_xla=False)
        else:
            self._call_compiled_loop(0)

    def _has_stateful_random_ops(self) -> bool:
        graph = self._concrete_function.graph.as_graph_def()
        node_lists = [graph.node, *(function.node_def for function in graph.library.function)]
        return any(
            node.op.startswith(_STATEFUL_RANDOM_OPS) for nodes in node_lists for node in nodes
        )

    def _call_compiled_loop(self, step_count: int) -> None:
        arguments = map(tf.constant, (*self._buffers, np.int32(step_count)))
        self._concrete_function(*arguments).numpy()  # blocks until the steps have run

    def _run_steps(
        self, x: Any, y: Any, batch_sizes: Any, learning_rates: Any, step_count: Any
    ) -> Any:
        def run_step(step: Any) -> tuple[Any]:
            def train_rows(row_count: int) -> Any:
                self._optimizer.learning_rate = learning_rates[step]
                self._train_batch(x[step, :row_count], y[step, :row_count])
                return step + 1

            if not self._short_batch_size:
                return (train_rows(self._batch_size),)
            # Short batches get a separate branch, since batch normalization must not see padding.
            next_step = tf.cond(
                batch_sizes[step] == self._batch_size,
                lambda: train_rows(self._batch_size),
                lambda: train_rows(self._short_batch_size),
            )
            return (next_step,)

        (final_step,) = tf.while_loop(
            lambda step: step < step_count, run_step, (0,), parallel_iterations=1
        )
        return final_step

    def _train_batch(self, x: Any, y: Any) -> None:
        weights = self.network.native.trainable_variables
        with tf.GradientTape() as tape:
            loss = self._loss(x, y, True)
        self._optimizer.apply(tape.gradient(loss, weights), weights)


def _build_optimizer(config: TrainingConfig) -> Any:
    # Keras rounds Python floats to float32, but preserves NumPy scalars.
    weight_decay = np.float64(config.weight_decay) if config.weight_decay else None
    if config.optimizer == "sgd":
        return keras.optimizers.SGD(weight_decay=weight_decay)
    beta_1, beta_2 = map(np.float64, ADAM_BETAS)
    return keras.optimizers.Adam(
        beta_1=beta_1, beta_2=beta_2, epsilon=ADAM_EPSILON, weight_decay=weight_decay
    )

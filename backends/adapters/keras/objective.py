"""The training loss of a Keras model, and its full-batch gradient for L-BFGS."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from ....core.arrays import Array
from ...neural.lbfgs import Objective
from ...neural.training import TrainingPlan
from ...neural.training_config import TrainingConfig
from .model import KerasNetwork


def make_loss_function(
    network: KerasNetwork, config: TrainingConfig
) -> Callable[[Any, Any, bool], Any]:
    """Return the loss with the layers' penalties, as a function of x, y and the training mode."""
    compare = keras.losses.MeanSquaredError() if config.loss == "mse" else keras.losses.Huber()

    def compute_loss(x: Any, y: Any, is_training: bool) -> Any:
        loss = compare(y, tf.reshape(network.native(x, training=is_training), (-1, y.shape[-1])))
        for penalty in network.native.losses:
            loss += tf.cast(penalty, loss.dtype)
        return loss

    return compute_loss


class KerasObjective(Objective):
    """The loss of `network` in inference mode, since a line search needs a fixed function."""

    def __init__(self, plan: TrainingPlan, network: KerasNetwork) -> None:
        self.network = network
        self._variables = variables = network.native.trainable_variables
        compute_loss = make_loss_function(network, plan.config)

        def compute_gradients(x: Any, y: Any) -> Any:
            with tf.GradientTape() as tape:
                loss = compute_loss(x, y, False)
            gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
            return loss, list(map(tf.convert_to_tensor, gradients))

        self._samples = [tf.constant(values.astype(network.dtype)) for values in (plan.x, plan.y)]
        self._compute_gradients = tf.function(compute_gradients).get_concrete_function(
            *self._samples
        )
        self.compute_loss()  # the first call optimizes the graph, which is not training time

    def get_weights(self) -> list[Array]:
        return [variable.numpy() for variable in self._variables]

    def set_weights(self, weights: list[Array]) -> None:
        for variable, values in zip(self._variables, weights, strict=True):
            variable.assign(values)

    def compute_loss(self) -> tuple[float, list[Array]]:
        loss, gradients = self._compute_gradients(*self._samples)
        return float(loss), [gradient.numpy() for gradient in gradients]

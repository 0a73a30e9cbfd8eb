"""Building the Keras model for an `mlp` or a user's builder."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ....core.arrays import Array
from ....core.errors import ModelError
from ...neural.mlp_architecture import LEAKY_RELU_SLOPE, Activation, MlpArchitecture
from ...neural.training import REUSED_LAYERS_MESSAGE, Network, NetworkState, TrainingPlan
from ...neural.training_config import DType


@keras.saving.register_keras_serializable("approxbench")
class Nonlinearity(keras.layers.Layer):  # type: ignore[misc]
    """The activations that Keras lacks, or whose constants it rounds to float32."""

    def __init__(self, activation: Activation, omega: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation, self.omega = activation, omega

    def call(self, z: Any) -> Any:
        if self.activation == "product":
            return tf.multiply(*tf.split(z, 2, axis=-1))
        if self.activation == "leaky_relu":
            return tf.where(z > 0, z, LEAKY_RELU_SLOPE * z)
        if self.activation == "gelu":
            return z * (1 + tf.math.erf(z * 0.5**0.5)) / 2
        sine = tf.sin(self.omega * z)
        return sine if self.activation == "sine" else z + tf.square(sine) / self.omega

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "activation": self.activation, "omega": self.omega}


_KERAS_ACTIVATIONS = {
    "identity": "linear",
    "relu": "relu",
    "tanh": "tanh",
    "sigmoid": "sigmoid",
    "silu": "silu",
}


class KerasNetwork(Network):
    """A Keras model as a `Network`."""

    # The frozen variables that all of a builder's models share, each with its initial value.
    shared_variables: Sequence[tuple[Any, Any]] = ()

    @property
    def parameter_count(self) -> int:
        return sum(int(np.prod(weight.shape)) for weight in self.native.trainable_variables)

    def __getstate__(self) -> tuple[Any, ...]:
        """Pickle the layer classes with the model, since Keras saves custom layers by name only."""
        classes, layers = {}, [self.native]
        for layer in layers:
            layers += getattr(layer, "layers", ())
            classes[type(layer).__name__] = type(layer)
        return pickle.dumps(self.native), classes, self.dtype

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        pickled_model, classes, self.dtype = state
        with keras.saving.custom_object_scope(classes):
            self.native = pickle.loads(pickled_model)

    def predict(self, x: Array) -> Any:
        return self.native(tf.constant(x.astype(self.dtype)), training=False).numpy()

    def get_state(self) -> NetworkState:
        return [variable.numpy() for variable in self.native.variables]  # includes dropout seeds

    def set_state(self, state: NetworkState) -> None:
        for variable, value in zip(self.native.variables, state, strict=True):
            variable.assign(value)


def build_network(plan: TrainingPlan) -> KerasNetwork:
    """Build the network of `plan`, and leave Keras's global dtype set to the network's dtype."""
    dtype, architecture = plan.config.dtype or "float64", plan.architecture
    if isinstance(architecture, MlpArchitecture):
        return _build_mlp(architecture, plan, dtype)
    try:
        probe_network = _build_custom_network(architecture, plan, dtype)
        needs_float32 = any(
            weight.dtype != dtype for weight in probe_network.native.trainable_variables
        )
    except TypeError, ValueError, tf.errors.InvalidArgumentError:
        if plan.config.dtype:
            raise
        # It has float32 layers or constants. Any other error recurs here.
        probe_network, needs_float32 = _build_custom_network(architecture, plan, "float32"), True
    keras.utils.set_random_seed(plan.seed)  # the probe must not affect the initial weights
    network = _build_custom_network(
        architecture, plan, "float32" if needs_float32 and not plan.config.dtype else dtype
    )
    shared_ids = set(map(id, probe_network.native.variables))
    if shared_ids & set(map(id, network.native.trainable_variables)):
        raise ModelError(REUSED_LAYERS_MESSAGE)
    network.shared_variables = [
        (variable, variable.numpy())
        for variable in network.native.variables
        if id(variable) in shared_ids
    ]
    return network


def _set_global_dtype(dtype: DType) -> None:
    keras.config.set_floatx(dtype)
    keras.config.set_dtype_policy(dtype)


def _build_mlp(architecture: MlpArchitecture, plan: TrainingPlan, dtype: DType) -> KerasNetwork:
    input_count, output_count = plan.x.shape[1], plan.y.shape[1]
    _set_global_dtype(dtype)
    keras_activation = _KERAS_ACTIVATIONS.get(architecture.activation)
    layers = [keras.Input((input_count,))]
    for _, fan_out in architecture.compute_layer_shapes(input_count)[:-1]:
        layers.append(keras.layers.Dense(fan_out, keras_activation, kernel_initializer="zeros"))
        if not keras_activation:
            layers.append(Nonlinearity(architecture.activation, architecture.omega))
    layers.append(keras.layers.Dense(output_count, kernel_initializer="zeros"))
    network = KerasNetwork(keras.Sequential(layers), dtype)
    network.set_state(plan.initialize_weights())
    return network


def _build_custom_network(
    builder: Callable[[int], Any], plan: TrainingPlan, dtype: DType
) -> KerasNetwork:
    _set_global_dtype(dtype)
    probe_x = plan.x[:3]
    network = builder(probe_x.shape[1])
    if not isinstance(network, keras.Layer):
        raise ModelError(f"build must return a keras.Model; it returned {type(network).__name__}")
    if getattr(type(network), "train_step", None) not in (None, keras.Model.train_step):
        raise ModelError(
            "the model overrides train_step, which `build` does not support; use `train` instead"
        )
    output = network(probe_x.astype(dtype), training=False)
    if not tf.is_tensor(output):
        raise ModelError(f"the model must return a tensor; it returned {type(output).__name__}")
    plan.validate_output_shape(output.shape, len(probe_x))
    if not network.trainable_variables:
        raise ModelError("the model has no trainable weights")
    return KerasNetwork(network, dtype)

"""Prediction with a trained Keras model, on any Keras backend."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from .tensors import TensorSpec, make_tensors


def load_keras_model(path: Path) -> Any:
    """Read a .keras file, without its optimizer."""
    return keras.saving.load_model(path, compile=False)


@dataclass(frozen=True)
class KerasPredictor:
    """Calls `model` with `variables` bound to its inputs by name. Multiple outputs form a dict."""

    model: Any
    variables: Sequence[str]

    def __call__(self, x: Any) -> Any:
        structure = getattr(self.model, "input", None)  # a subclassed model declares none
        if structure is None:
            (inputs,) = make_tensors(x, self.variables, [TensorSpec("input", "float64", (None,))])
        else:
            specs = [
                TensorSpec(
                    path[-1] if path and isinstance(path[-1], str) else tensor.name,
                    "object" if tensor.dtype == "string" else tensor.dtype,
                    tensor.shape[1:],
                )
                for path, tensor in keras.tree.flatten_with_path(structure)
            ]
            inputs = keras.tree.pack_sequence_as(structure, make_tensors(x, self.variables, specs))
        outputs = keras.tree.map_structure(keras.ops.convert_to_numpy, self._call_model(inputs))
        if not isinstance(outputs, list | tuple):
            return outputs
        names = getattr(self.model, "output_names", None) or range(len(outputs))
        return dict(zip(names, outputs, strict=True))

    def _call_model(self, inputs: Any) -> Any:
        """Call the model directly, which is faster, unless it overrides `predict`."""
        cls = type(self.model)
        if getattr(cls, "predict", keras.Model.predict) is not keras.Model.predict:
            return self.model.predict(inputs)
        if getattr(cls, "predict_step", None) not in (None, keras.Model.predict_step):
            return self.model.predict(inputs, verbose=0)
        return self.model(keras.tree.map_structure(_convert_to_tensor, inputs), training=False)


def _convert_to_tensor(values: Any) -> Any:
    return keras.ops.convert_to_tensor(values, "string" if values.dtype == object else None)

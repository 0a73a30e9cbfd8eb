"""Converting a trained model, or its file, to a function of the task's inputs."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import ismethod
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ...core.errors import ModelError
from .. import registry
from ..binding import bind_inputs
from ..interfaces import BackendName, Predictor
from .onnx_model import OnnxModel


@runtime_checkable
class SupportsPredictColumns(Protocol):
    """A model that takes and returns columns by name, as the result of `fit` does."""

    variables: tuple[str, ...]

    def _predict_columns(self, columns: dict[str, Any], targets: Sequence[str]) -> Any: ...


def get_network_backend(cls: type) -> BackendName | None:
    """Return the framework that the model class `cls` belongs to, without importing it."""
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__}
    if ("keras", "Layer") in bases:
        return "keras"
    return "torch" if bases & {("torch", "Module"), ("torch", "ExportedProgram")} else None


def make_predictor(model: Any, variables: Sequence[str], targets: Sequence[str]) -> Predictor:
    """Return a function of an array or DataFrame whose columns are `variables`."""
    if ismethod(model) and model.__name__ == "predict":  # its object has the column names
        model = model.__self__
    backend = get_network_backend(type(model))
    if backend == "torch":
        from .torch_module import TorchPredictor

        return TorchPredictor(model, variables)
    if backend == "keras":
        from .keras_model import KerasPredictor

        return KerasPredictor(model, variables)
    if isinstance(model, SupportsPredictColumns):
        return partial(_predict_by_name, model, bind_inputs(model.variables, variables), targets)
    predict = getattr(model, "predict", model)
    if not callable(predict):
        raise ModelError(
            f"model must be callable or have a predict method; got {type(model).__name__}"
        )
    if names := list(getattr(model, "feature_names_in_", ())):
        predict = partial(_predict_on_frame, predict, bind_inputs(names, variables), names)
    if "torch" in registry.get_loaded_frameworks():
        predict = registry.load_adapter("torch").wrap_predictor(predict)
    return partial(predict)  # hides the model's attributes, such as `dtype`, from callers


def _predict_by_name(
    model: SupportsPredictColumns, indices: list[int], targets: Sequence[str], x: Any
) -> Any:
    columns = [x[:, i] if isinstance(x, np.ndarray) else x.iloc[:, i] for i in indices]
    return model._predict_columns(dict(zip(model.variables, columns, strict=True)), targets)


def _predict_on_frame(predict: Predictor, indices: list[int], names: list[str], x: Any) -> Any:
    import pandas as pd

    return predict(pd.DataFrame(x).iloc[:, indices].set_axis(names, axis=1))


def _load_pickle(path: Path, _: Sequence[str]) -> Any:
    import joblib

    return joblib.load(path)


def _load_keras(path: Path, _: Sequence[str]) -> Any:
    from .keras_model import load_keras_model

    return load_keras_model(path)


# The loader for each file suffix. It takes the path and the task's variables.
LOADERS: dict[str, Callable[[Path, Sequence[str]], Any]] = {
    ".onnx": OnnxModel.load,
    ".keras": _load_keras,
    **dict.fromkeys((".joblib", ".pkl", ".pickle"), _load_pickle),
}

"""Prediction with a trained Torch module, in evaluation mode and on the device of its weights."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from .tensors import TensorSpec, make_tensors, predict_in_fixed_batches


class TorchPredictor:
    """Calls the module's `predict` method if it has one, and otherwise the module itself."""

    def __init__(self, module: Any, variables: Sequence[str]) -> None:
        self._module = (
            module.module() if isinstance(module, torch.export.ExportedProgram) else module
        )
        self._variables = variables
        self._cached_convention: Callable[[Any], Any] | None = None
        self.dtype: str | None = None  # of its output, once it has predicted

    def __call__(self, x: Any) -> Any:
        with torch.no_grad(), _use_evaluation_mode(self._module):
            if self._cached_convention:
                return self._cached_convention(x)
            errors = []
            for call in self._iter_calling_conventions():
                try:
                    prediction = call(x)
                except Exception as error:
                    errors.append(error)
                else:
                    self._cached_convention = call
                    return prediction
            raise errors[0]

    def _iter_calling_conventions(self) -> Iterator[Callable[[Any], Any]]:
        """Yield the calling conventions to try, since a module does not declare its input type."""
        weights = [*self._module.parameters(), *self._module.buffers()]
        device = weights[0].device if weights else torch.device("cpu")
        dtypes = {weight.dtype for weight in weights if weight.is_floating_point()}
        function = getattr(self._module, "predict", self._module)
        if function is not self._module:
            yield partial(self._call_and_convert, function)
            yield partial(self._call_with_array, function)
        for dtype in dict.fromkeys(
            [*sorted(dtypes, key=lambda dtype: -dtype.itemsize), torch.float32]
        ):
            yield partial(self._call_with_tensor, function, device, dtype)

    def _call_and_convert(self, function: Callable[[Any], Any], x: Any) -> Any:
        return self._convert_to_numpy(function(x))

    def _make_array(self, x: Any) -> Any:
        return make_tensors(x, self._variables, [TensorSpec("input", "float64", (None,))])[0]

    def _call_with_array(self, function: Callable[[Any], Any], x: Any) -> Any:
        return self._call_and_convert(function, self._make_array(x))

    def _call_with_tensor(self, function: Any, device: Any, dtype: Any, x: Any) -> Any:
        values = self._make_array(x)

        def predict_rows(rows: Any) -> Any:
            return self._call_and_convert(
                function, torch.from_numpy(values[rows]).to(device, dtype)
            )

        if batch_size := _get_exported_batch_size(self._module):
            return predict_in_fixed_batches(
                lambda rows: y if isinstance(y := predict_rows(rows), dict) else {"output": y},
                len(values),
                batch_size,
            )
        return predict_rows(slice(None))

    def _convert_to_numpy(self, output: Any) -> Any:
        output = output._asdict() if hasattr(output, "_asdict") else output
        if isinstance(output, Mapping):
            return {name: self._convert_to_numpy(value) for name, value in output.items()}
        if isinstance(output, list | tuple) and output and np.ndim(output[0]):
            return self._convert_to_numpy(dict(enumerate(output)))
        if not isinstance(output, torch.Tensor):
            return output
        self.dtype = str(output.dtype).removeprefix("torch.")
        return output.detach().cpu().double().numpy()


@contextmanager
def _use_evaluation_mode(module: torch.nn.Module) -> Iterator[None]:
    modes = {submodule: submodule.training for submodule in module.modules()}
    with suppress(NotImplementedError):  # an exported module's mode is fixed
        module.eval()
    try:
        yield
    finally:
        for submodule, was_training in modes.items():
            submodule.training = was_training


def _get_exported_batch_size(module: torch.nn.Module) -> int | None:
    """Return the batch size that `torch.export` fixed, if it fixed one."""
    if not isinstance(module, torch.fx.GraphModule):
        return None
    inputs = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    size = inputs[0].shape[0] if inputs and isinstance(inputs[0], torch.Tensor) else None
    return size if isinstance(size, int) else None

"""Prediction with an ONNX model, including its external data files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...core.errors import ModelError
from .tensors import TensorSpec, make_tensors, predict_in_fixed_batches

_DTYPES = {"float": "float32", "double": "float64", "string": "object"}
# A tensor's `external_data` entry in protobuf: the key "location", then a length and the path.
# onnxruntime does not list these, and the onnx package is not a dependency.
_EXTERNAL_LOCATION_PATTERN = re.compile(
    rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])"
)


def find_external_data(path: Path) -> dict[str, Path]:
    """Return the external weight files of the model at `path`, keyed by their name in the model."""
    content, files = path.read_bytes(), {}
    for match in _EXTERNAL_LOCATION_PATTERN.finditer(content):
        # The length is a protobuf varint.
        length = sum((byte & 0x7F) << (7 * index) for index, byte in enumerate(match[1]))
        name = content[match.end() : match.end() + length].decode(errors="replace")
        is_tensor_field = b"\x6a" in content[match.start() - 3 : match.start() - 1]  # not metadata
        if is_tensor_field and not (Path(name).is_absolute() or ".." in Path(name).parts):
            files[name] = path.parent / name
    return files


def _get_dtype(onnx_type: str) -> str:
    name = onnx_type.removeprefix("tensor(").removesuffix(")")
    return _DTYPES.get(name, name)


@dataclass(frozen=True)
class OnnxModel:
    """An ONNX model that holds its files' content, so it can be pickled and used without them."""

    content: bytes
    external_data: dict[str, bytes]
    variables: tuple[str, ...]

    @classmethod
    def load(cls, path: Path, variables: Sequence[str]) -> Self:
        """Read the model at `path`, for a task whose inputs are `variables`."""
        external_data = {name: file.read_bytes() for name, file in find_external_data(path).items()}
        return cls(path.read_bytes(), external_data, tuple(variables))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.content, self.external_data, self.variables)

    def predict(self, x: Any) -> dict[str, Any]:
        """Return each of the graph's outputs, by name."""
        inputs = self._session.get_inputs()
        shapes = [
            [size if isinstance(size, int) else None for size in node.shape] for node in inputs
        ]
        if shapes == [[]] and len(self.variables) > 1:  # the rank is not declared
            shapes = [[None, None]]
        is_unbatched = not shapes[0] or (
            len(self.variables) > 1 and shapes == [[len(self.variables)]]
        )
        specs = [
            TensorSpec(
                node.name, _get_dtype(node.type), tuple(shape if is_unbatched else shape[1:])
            )
            for node, shape in zip(inputs, shapes, strict=True)
        ]
        tensors = make_tensors(x, self.variables, specs)
        output_names = [output.name for output in self._session.get_outputs()]

        def predict_rows(rows: Any) -> dict[str, Any]:
            rows = rows[0] if is_unbatched else rows
            feed = {
                spec.name: np.asarray(tensor[rows], tensor.dtype)
                for spec, tensor in zip(specs, tensors, strict=True)
            }
            return dict(zip(output_names, self._session.run(None, feed), strict=True))

        if batch_size := 1 if is_unbatched else shapes[0][0]:
            return predict_in_fixed_batches(predict_rows, len(x), batch_size)
        return predict_rows(slice(None))

    @cached_property
    def _session(self) -> Any:
        try:
            import onnxruntime
        except ImportError:
            raise ModelError(
                'ONNX needs approxbench\'s "onnx" extra: pip install onnxruntime'
            ) from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        if files := self.external_data:
            options.add_external_initializers_from_files_in_memory(
                list(files), list(files.values()), [len(content) for content in files.values()]
            )
        return onnxruntime.InferenceSession(self.content, options, ["CPUExecutionProvider"])

"""The `pretrained` kind: a model that is scored without training."""

import sys
from functools import cached_property
from hashlib import file_digest
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import AfterValidator, model_validator

from ...core.errors import SpecError
from ...core.fingerprints import compute_fingerprint
from ...core.imports import get_callable_name
from ...core.json_types import JsonObject
from ..interfaces import FitMetadata, FitRequest, FitResult, bind_outputs, check_output_shape
from ..tags import ModelTags
from ..trained.onnx_model import find_external_data
from ..trained.predictors import LOADERS, make_predictor
from .base import Model
from .custom import UserFunction


class Pretrained(Model):
    """A trained model, which is scored and gated without refitting, and has no training time.

    On a table it runs once: on the `test` table, or else on every in-range row, which may be in its
    training data. It receives a DataFrame if the task has `inputs`, and otherwise an array. If it
    names its inputs or outputs, they are matched to the task's by name.

    Parameters
    ----------
    model : object, optional
        Anything with `predict`, a Torch module, a Keras model, or a function. Either `model` or
        `file` may be the first positional argument.
    file : path, optional
        An .onnx or .keras file, or a .joblib or .pkl file that you trust. Its fingerprint is a hash
        of its content and of any ONNX external data.
    load : callable or "module:function", optional
        A function without arguments that returns the model.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> from approxbench import Pretrained, Task, run
    >>> trained = LinearRegression().fit([[0], [1]], [1, 3])
    >>> task = Task(target="2*x", train=(0, 1))
    >>> case = run(task, Pretrained(trained), workers=0, progress=False).case()
    >>> round(case.interpolation_rmse, 6), case.fit_seconds
    (1.0, None)
    """

    function_keys = ("load",)
    file_keys = ("file",)
    is_self_contained: ClassVar = False

    model: Any = None
    file: Annotated[Path, AfterValidator(Path.absolute)] | None = None
    load: UserFunction | None = None

    def __init__(self, model: Any = None, /, **kwargs: Any) -> None:
        positional = {"file" if isinstance(model, str | Path) else "model": model}
        super().__init__(**({} if model is None else positional) | kwargs)

    @model_validator(mode="after")
    def _validate_model_source(self) -> Self:
        if sum(value is not None for value in (self.model, self.file, self.load)) != 1:
            raise SpecError("a pretrained model takes exactly one of model, file and load", "file")
        if self.file and self.file.suffix.lower() not in LOADERS:
            raise SpecError(
                f"should end in one of {', '.join(LOADERS)}; got {self.file.name!r}", "file"
            )
        self._file_fingerprint  # noqa: B018 - reject an unreadable file during validation
        return self

    @cached_property
    def _file_fingerprint(self) -> str | None:
        if not self.file:
            return None
        try:
            is_onnx = self.file.suffix.lower() == ".onnx"
            external_files = find_external_data(self.file).values() if is_onnx else ()
            digests = [_hash_file(path) for path in (self.file, *external_files)]
        except OSError as error:
            raise SpecError(
                f"cannot be read: {error.strerror} ({error.filename})", "file"
            ) from None
        return compute_fingerprint(digests) if external_files else digests[0]

    @property
    def tags(self) -> ModelTags:
        is_keras_file = self.file is not None and self.file.suffix.lower() == ".keras"
        return ModelTags(
            backends=("python",),
            multi_output=True,
            accepts_dataframe=True,
            is_trained=True,
            # The file may use custom layers that this process has registered.
            needs_calling_process=is_keras_file and "keras" in sys.modules,
        )

    @property
    def label(self) -> str:
        return self.name or self.family

    @property
    def family(self) -> str:
        if self.file or self.load:
            return self.file.stem if self.file else get_callable_name(self.load)
        return f"pretrained {get_callable_name(self.model)}"

    def get_params(self) -> JsonObject:
        return {"content": self._file_fingerprint} if self.file else {"model": self.family}

    def fit(self, request: FitRequest) -> FitResult:
        model = self.load() if self.load else self.model
        if self.file:
            model = LOADERS[self.file.suffix.lower()](self.file, request.variables)
        raw_predictor = make_predictor(model, request.variables, request.output_names.targets)
        predictor = bind_outputs(raw_predictor, request.output_names)
        # This call rejects a wrong shape early, and keeps warm-up out of the prediction time.
        with np.errstate(all="ignore"):
            probe = np.asarray(predictor(request.x[:2].copy()))
        check_output_shape(probe.shape, len(request.x[:2]), request.y.shape[1:])
        dtype = getattr(raw_predictor, "dtype", None) or probe.dtype.name
        metadata = FitMetadata(dtype=dtype if dtype in ("float32", "float16", "bfloat16") else None)
        return FitResult(predictor, model, None, metadata=metadata)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:16]

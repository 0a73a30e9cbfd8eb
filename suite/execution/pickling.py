"""Pickling users' models and targets for worker processes."""

import io
import marshal
import os
import re
import sys
from annotationlib import Format, ForwardRef, get_annotations
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from ...core.errors import ModelError

_TEST_FILE_PATTERN = re.compile(r"(test_.*|.*_test|conftest)\.py")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that serializes test modules by value, since a worker may fail to import them."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.registered_modules: list[Any] = []

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):  # cloudpickle 3.1.3 drops the file name that tracebacks need
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, ForwardRef):  # as in a dataclass field; references its module's globals
            return ForwardRef, (obj.__forward_arg__,)
        name = str(getattr(obj, "__module__", "")) if callable(obj) else ""
        module = sys.modules.get(name)
        if (
            _is_test_code(getattr(module, "__file__", None))
            and name not in cloudpickle.list_registry_pickle_by_value()
        ):
            cloudpickle.register_pickle_by_value(module)
            self.registered_modules.append(module)
        try:
            return super().reducer_override(obj)
        except NameError:  # cloudpickle evaluates annotations, which may name unimported types
            return super().reducer_override(_copy_with_string_annotations(obj))


def _copy_with_string_annotations(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    for name in ("name", "qualname", "module", "doc", "defaults", "kwdefaults", "dict"):
        setattr(copy, f"__{name}__", getattr(function, f"__{name}__"))
    copy.__annotations__ = get_annotations(function, format=Format.STRING)
    return copy


def _is_test_code(file: str | None) -> bool:
    """Return whether `file` has a test module's name, or is the running test's file."""
    name = os.path.basename(file or "")
    is_running = f"/{name}::" in "/" + os.environ.get("PYTEST_CURRENT_TEST", "")
    return bool(file and (is_running or _TEST_FILE_PATTERN.fullmatch(name)))


def pickle_object(model: object) -> bytes:
    """Pickle `model` with cloudpickle. Raise `ModelError` if that fails."""
    buffer = io.BytesIO()
    pickler = _Pickler(buffer)
    try:
        pickler.dump(model)
    except Exception as error:
        raise ModelError(
            f"the model cannot be pickled ({error}); with 0 workers a run need not pickle it"
        ) from None
    finally:
        for module in pickler.registered_modules:
            cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue()

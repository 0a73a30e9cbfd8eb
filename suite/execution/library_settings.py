"""Copying libraries' global settings from the submitting process to a worker."""

import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple


class _Accessor(NamedTuple):
    """Functions for one library's settings. Each takes the library's module first."""

    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]
    get_default: Callable[[Any], Any]


@cache
def _get_sklearn_defaults(sklearn: Any) -> Any:
    with ThreadPoolExecutor(1) as executor:  # each thread starts with the default configuration
        return executor.submit(sklearn.get_config).result()


def _write_keras_precision(keras: Any, precision: tuple[str, str]) -> None:
    keras.config.set_floatx(precision[0])
    keras.config.set_dtype_policy(precision[1])


_ACCESSORS = {
    "numpy": _Accessor(
        lambda np: np.geterr(), lambda np, value: np.seterr(**value), lambda _: None
    ),
    "sklearn": _Accessor(
        lambda sklearn: sklearn.get_config(),
        lambda sklearn, value: sklearn.set_config(**value),
        _get_sklearn_defaults,
    ),
    "torch": _Accessor(
        lambda torch: str(torch.get_default_dtype()).removeprefix("torch."),
        lambda torch, value: torch.set_default_dtype(getattr(torch, value)),
        lambda _: "float32",
    ),
    "keras": _Accessor(
        lambda keras: (keras.config.floatx(), keras.config.dtype_policy().name),
        _write_keras_precision,
        lambda _: ("float32", "float32"),
    ),
}


def read_library_settings() -> dict[str, Any]:
    """Return the settings that differ from their defaults, for each imported library."""
    settings = {}
    for name, accessor in _ACCESSORS.items():
        module = sys.modules.get(name)
        if module and (value := accessor.read(module)) != accessor.get_default(module):
            settings[name] = value
    return settings


@contextmanager
def apply_library_settings(settings: Mapping[str, Any]) -> Iterator[None]:
    """Apply `settings` from `read_library_settings`, and restore the previous ones on exit."""
    with ExitStack() as stack:
        for name, value in settings.items():
            module, accessor = import_module(name), _ACCESSORS[name]
            stack.callback(accessor.write, module, accessor.read(module))
            accessor.write(module, value)
        yield

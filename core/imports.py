"""`module:function` references: validated when a spec is read, imported when first called."""

import inspect
import re
import sys
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import SpecError, format_suggestion

_FUNCTION_REFERENCE_PATTERN = re.compile(r"([\w.]+?)(?:\.py)?:([\w.]+)")


def is_function_reference(value: object) -> bool:
    """Return whether `value` is a string of the form `module:function`."""
    return isinstance(value, str) and _FUNCTION_REFERENCE_PATTERN.fullmatch(value) is not None


@dataclass(frozen=True)
class FunctionReference:
    """A function named by its module, which only the process that calls the function imports."""

    module: str
    attribute: str
    directory: str  # searched before `sys.path`

    @classmethod
    def from_string(cls, text: str, directory: Path) -> FunctionReference:
        """Parse `module:function`, and check that the module is in `directory` or installed."""
        if not (match := _FUNCTION_REFERENCE_PATTERN.fullmatch(text)):
            raise SpecError(f"should be 'module:function'; got {text!r}")
        package = match[1].partition(".")[0]
        if not package or not (
            PathFinder.find_spec(package, [str(directory)]) or find_spec(package)
        ):
            raise SpecError(
                f"there is no {package}.py in {directory}, and no such installed module"
            )
        return cls(match[1], match[2], str(directory))

    def __str__(self) -> str:
        return f"{self.module}:{self.attribute}"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.import_function()(*args, **kwargs)

    def import_function(self) -> Callable[..., Any]:
        """Import the module and return the function. Raise `SpecError` if it has no such name."""
        module: Any = _import_from_directory(self.directory, self.module)
        try:
            return reduce(getattr, self.attribute.split("."), module)  # type: ignore[no-any-return]
        except AttributeError:
            public_names = [name for name in vars(module) if not name.startswith("_")]
            hint = format_suggestion(self.attribute, public_names)
            raise SpecError(f"{self.module} has no {self.attribute!r}; {hint}") from None


@cache
def _import_from_directory(directory: str, module: str) -> ModuleType:
    if sys.path[0] != directory:
        sys.path.insert(0, directory)
    package = module.partition(".")[0]
    local_spec = PathFinder.find_spec(package, [directory])
    loaded_file = getattr(import_module(package), "__file__", None)
    if (
        local_spec
        and local_spec.origin
        and not (loaded_file and Path(loaded_file).samefile(local_spec.origin))
    ):
        raise SpecError(f"another module is already named {package!r}; rename {local_spec.origin}")
    return import_module(module)


def get_callable_name(function: object) -> str:
    """Return a name for `function` that is identical in every process."""
    if isinstance(function, FunctionReference):
        return str(function)
    unwrapped = getattr(function, "func", function)  # functools.partial
    return str(getattr(unwrapped, "__name__", type(unwrapped).__name__)).strip("<>")


def resolve_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, imported if it is a reference. An import failure raises `SpecError`."""
    try:
        return function.import_function() if isinstance(function, FunctionReference) else function
    except SpecError:
        raise
    except Exception as error:
        raise SpecError(f"importing {get_callable_name(function)} raised {error!r}") from error


def get_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of a user's function, whose annotations may name unimported types."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters

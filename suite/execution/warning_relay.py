"""Recording a worker's warnings, and issuing them again under the caller's filters."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from inspect import isfunction
from typing import Any, NamedTuple

from ...core.tracebacks import format_user_traceback

_MAX_WARNINGS = 100  # from one job


class RecordedWarning(NamedTuple):
    """A warning as text, so that receiving it imports no framework."""

    message: str
    categories: tuple[tuple[str, str], ...]  # module and name of its class, then of each base
    file_name: str
    line_number: int
    module: str | None


@contextmanager
def record_warnings() -> Iterator[list[RecordedWarning]]:
    """Yield a list that holds the block's distinct warnings once the block has ended."""
    recorded: list[RecordedWarning] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        yield recorded
    recorded += list(dict.fromkeys(map(_convert_warning, caught)))[:_MAX_WARNINGS]


def _convert_warning(warning: warnings.WarningMessage) -> RecordedWarning:
    categories = tuple(
        (base.__module__, base.__name__)
        for base in warning.category.__mro__
        if issubclass(base, Warning)
    )
    return RecordedWarning(
        str(warning.message),
        categories,
        warning.filename,
        warning.lineno,
        _find_module(warning.filename),
    )


def issue_warnings(recorded: Iterable[RecordedWarning]) -> str | None:
    """Issue each distinct warning. If an "error" filter raises one, return its message."""
    try:
        for message, categories, file_name, line_number, module in dict.fromkeys(recorded):
            category = _resolve_category(categories)
            warnings.warn_explicit(message, category, file_name, line_number, module or file_name)
    except Warning as error:
        return format_user_traceback(error).partition("\n")[0]
    return None


@cache
def _find_module(file_name: str) -> str | None:
    names = (
        name
        for name, module in sys.modules.copy().items()
        if getattr(module, "__dict__", {}).get("__file__") == file_name
    )
    return next(names, None)


def _resolve_category(categories: tuple[tuple[str, str], ...]) -> type[Warning]:
    """Return the warning's class if it is imported here and keeps the default constructor.

    Otherwise return a class of the same name, derived from the nearest imported base. A filter can
    only refer to an imported class, so the substitute matches the same filters.
    """
    classes: list[Any] = [
        getattr(sys.modules.get(module), name, None) for module, name in categories
    ]
    base: type[Warning] = next(filter(None, classes))
    module, name = categories[0]
    if base.__name__ == name and not isfunction(base.__init__):
        return base
    members = {"__module__": module, "__init__": Warning.__init__, "__str__": Warning.__str__}
    return type(name, (base,), members)

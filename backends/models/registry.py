"""The kinds that a spec file can name: built-in ones, and other packages' entry points."""

from importlib.metadata import entry_points
from pathlib import Path

from ...core.errors import SpecError, format_suggestion
from ...core.imports import FunctionReference, is_function_reference, resolve_function
from .auto import Auto
from .base import Model
from .boosting import Boosting
from .custom import Custom
from .forest import Forest
from .fourier import Fourier
from .gp import GaussianProcess
from .knn import Knn
from .mlp import Mlp
from .mlp_auto import MlpAuto
from .piecewise import Piecewise
from .polynomial import Polynomial
from .pretrained import Pretrained
from .rational import Rational
from .spline import Spline
from .svr import Svr
from .symbolic import Symbolic

ENTRY_POINT_GROUP = "approxbench.kinds"

KINDS: dict[str, type[Model]] = {
    model_class.kind: model_class
    for model_class in (
        Mlp, MlpAuto, Polynomial, Fourier, Piecewise, Rational, Symbolic, GaussianProcess, Svr,
        Spline, Forest, Boosting, Knn, Auto, Custom, Pretrained,
    )
}  # fmt: skip


def list_kinds() -> list[str]:
    """Return the built-in names, then the installed ones. No entry point is loaded."""
    return list(dict.fromkeys([*KINDS, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]))


def load_kind(name: str, directory: Path) -> type[Model]:
    """Return the class for a registered name, or for "module:Class" imported from `directory`."""
    if name in KINDS:
        return KINDS[name]
    entries = {entry.value: entry for entry in entry_points(group=ENTRY_POINT_GROUP, name=name)}
    if len(entries) > 1:
        raise SpecError(f"several packages register {name!r}; write one of {sorted(entries)}")
    if entries:
        reference, entry = entries.popitem()
        try:
            kind = entry.load()
        except Exception as error:
            raise SpecError(f"importing {reference} raised {error!r}") from error
    elif is_function_reference(name):
        kind = resolve_function(FunctionReference.from_string(name, directory))
    else:
        raise SpecError(f"unknown kind {name!r}; {format_suggestion(name, list_kinds())}")
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise SpecError(f"unknown kind {name!r}; it must be a subclass of Model")
    return kind

"""Generate reference.md from the docstrings and the metric registry. A test keeps it current."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from pathlib import Path

from tabulate import tabulate

import approxbench
from approxbench.backends.models.registry import KINDS
from approxbench.backends.neural.training_config import TrainingConfig
from approxbench.core.docstring_metaclass import parse_parameter_docs
from approxbench.core.settings import Config
from approxbench.results.metrics.registry import METRICS

REFERENCE_PATH = Path(__file__).with_name("reference.md")

_INTRODUCTION = """# Reference

`make reference` writes this page from the docstrings, which `help()` shows too. A spec file takes
the same keys as the classes: `[task.NAME]` those of `Task`, `[model.NAME]` those of its `kind`, and
`[[gate]]` those of `Gate`.
"""
_LEADING_NAMES = ("run", "fit", "Task", "Gate", "Model")


def format_table(header: list[str], rows: list[list[str]]) -> str:
    text = tabulate(rows, header, "github", disable_numparse=True)
    return re.sub("-{4,}", "---", re.sub(" +", " ", text))


def iter_docstring_sections(obj: object) -> Iterator[tuple[str, str]]:
    parts = re.split(r"(?m)^(\w+)\n-+\n", inspect.getdoc(obj) or "")
    yield from zip(["", *parts[1::2]], map(str.strip, parts[::2]), strict=True)


def format_parameter_table(cls: type, excluded_bases: tuple[type, ...]) -> str:
    parameters, rows = inspect.signature(cls).parameters, []
    for key, (type_name, description) in parse_parameter_docs(cls).items():
        if not any(key in base.model_fields for base in excluded_bases if issubclass(cls, base)):
            default = parameters[key].default
            is_empty = default in (inspect.Parameter.empty, None, (), {})
            rows.append([f"`{key}`", type_name, "" if is_empty else f"`{default!r}`", description])
    return format_table(["key", "type", "default", "meaning"], rows) if rows else ""


def iter_entry_blocks(name: str) -> Iterator[str]:
    obj = getattr(approxbench, name)
    is_config = isinstance(obj, type) and issubclass(obj, Config)
    yield f"## `{name}`"
    if obj in KINDS.values():
        inherited = "[`Model`](#model)"
        if issubclass(obj, TrainingConfig):
            inherited += " and the [training keys](#training-keys)"
        yield f'`kind = "{obj.kind}"`. It also takes the keys of {inherited}.'
    for title, text in iter_docstring_sections(obj):
        if title == "Examples":
            yield f"```pycon\n{text}\n```"
        elif title == "Parameters" and is_config:
            excluded_bases = () if name == "Model" else (approxbench.Model, TrainingConfig)
            yield format_parameter_table(obj, excluded_bases)
        elif title in ("Parameters", "Attributes"):
            entries = re.findall(r"(?m)^(\w.*?) : (.*)((?:\n +.*)+)", text)
            rows = [
                [f"`{key}`", type_name, " ".join(description.split())]
                for key, type_name, description in entries
            ]
            yield format_table([title.lower().removesuffix("s"), "type", "meaning"], rows)
        else:
            yield f"Returns a [`{text}`](#{text.lower()})." if title == "Returns" else text
    if isinstance(obj, type) and not (is_config or is_dataclass(obj)):
        yield "\n".join(filter(None, (format_member(*item) for item in vars(obj).items())))


def format_member(name: str, value: object) -> str | None:
    if name.startswith("_") and name != "__call__":
        return None
    function = getattr(value, "__func__", value)
    if callable(function):
        parameters = list(inspect.signature(function).parameters.values())[1:]
        name += str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))
    return f"- `{name}`: {(inspect.getdoc(function) or '').splitlines()[0]}"


def render_page() -> str:
    kinds = [kind.__name__ for kind in KINDS.values()]
    names = dict.fromkeys([*_LEADING_NAMES, *kinds, *approxbench.__all__])
    metrics = [[f"`{m.key}`", m.unit, m.description] for m in METRICS.values()]
    parts = [
        _INTRODUCTION.strip(),
        ", ".join(f"[`{name}`](#{name.lower()})" for name in names),
        *(part for name in names for part in iter_entry_blocks(name)),
        "## Training keys",
        format_parameter_table(TrainingConfig, ()),
        "## Metrics",
        format_table(["key", "unit", "meaning"], metrics),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_page(), encoding="utf-8")

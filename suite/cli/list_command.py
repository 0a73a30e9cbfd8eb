"""`approxbench list`: the built-in specs, tasks, models and metrics, and the model kinds."""

import sys
import tomllib
from argparse import Namespace
from inspect import signature
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING

from tabulate import tabulate

from ...core.errors import SpecError
from ...results.metrics.registry import METRICS
from ..spec import builtin

if TYPE_CHECKING:
    from ...backends.models.base import Model

Rows = list[list[str]]


def main(options: Namespace) -> int:
    """Print the table for `options.section`, or the default tables if it is not given."""
    row_builders = {
        "specs": _build_spec_rows,
        "tasks": _build_task_rows,
        "models": _build_model_rows,
        "metrics": _build_metric_rows,
        "kinds": _build_kind_rows,
        "spaces": _build_search_space_rows,
    }
    sections = [options.section] if options.section else ["specs", "tasks", "models", "metrics"]
    tables = [
        tabulate(row_builders[section](), headers="firstrow", disable_numparse=True)
        for section in sections
    ]
    print("\n\n".join(tables))
    if not options.section:
        print("\n`approxbench list kinds` shows each kind of model with its keys and defaults.")
    return 0


def _build_spec_rows() -> Rows:
    return [["spec", "what it runs"]] + [
        [name, tomllib.loads(path.read_text(encoding="utf-8"))["description"]]
        for name, path in builtin.find_spec_paths().items()
    ]


def _build_task_rows() -> Rows:
    def format_region(config: dict[str, object], key: str) -> str:
        region = config[key]
        ranges = {*map(str, region.values())} if isinstance(region, dict) else {str(region)}
        text = ranges.pop().replace("'", "") if len(ranges) == 1 else "by variable"
        return f"{text} (ours)" if key in str(config.get("our_ranges")) else text

    return [["task", "target", "train", "extrapolate", "tags", "source"]] + [
        [
            name,
            shorten(config["target"], 40, placeholder=" ..."),
            format_region(config, "train"),
            format_region(config, "extrapolate"),
            ", ".join(config.get("tags", ())),
            config["citation"],
        ]
        for name, config in builtin.load_definitions("task").items()
    ]


def _build_model_rows() -> Rows:
    return [["model", "kind", "settings"]] + [
        [
            name,
            config["kind"],
            ", ".join(f"{key}={value}" for key, value in config.items() if key != "kind"),
        ]
        for name, config in builtin.load_definitions("model").items()
    ]


def _build_metric_rows() -> Rows:
    return [["metric", "unit", "meaning"]] + [
        [metric.key, metric.unit, metric.description] for metric in METRICS.values()
    ]


def _load_kinds() -> dict[str, type[Model]]:
    from ...backends.models.registry import list_kinds, load_kind

    kinds = {}
    for name in list_kinds():
        try:
            kinds[name] = load_kind(name, Path.cwd())
        except SpecError as error:  # one broken package must not hide the other kinds
            print(f"approxbench list: {error}", file=sys.stderr)
    return kinds


def _build_kind_rows() -> Rows:
    rows = [["kind", "key", "default"]]
    for kind, model_class in _load_kinds().items():
        rows += [
            [kind, name, str(parameter.default)]
            for name, parameter in signature(model_class).parameters.items()
            if name not in ("name", "backends")
        ] or [[kind]]
    return rows


def _build_search_space_rows() -> Rows:
    return [["kind", "key", "tune = true tries"]] + [
        [kind, key, str(values)]
        for kind, model_class in _load_kinds().items()
        for key, values in model_class.search_space.items()
    ]

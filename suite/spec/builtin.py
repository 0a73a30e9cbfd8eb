"""Lookup of the built-in specs, tasks and models, as unvalidated configs."""

import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ...backends.models.presets import copy_builtin_config, load_builtin_models
from ...core.labels import matches_name_pattern

if TYPE_CHECKING:  # importing pydantic would slow down `approxbench list`
    from ...core.settings import RawConfig

SPEC_SUFFIX = ".approx.toml"

_SPEC_DIRECTORY = Path(__file__).parent / "builtin_specs"

Section = Literal["task", "model"]


@cache
def find_spec_paths() -> dict[str, Path]:
    """Return the path of each built-in spec, by name."""
    return {
        path.name.removesuffix(SPEC_SUFFIX): path
        for path in sorted(_SPEC_DIRECTORY.glob(f"*{SPEC_SUFFIX}"))
    }


@cache
def load_task_collections() -> list[dict[str, RawConfig]]:
    """Return the task configs by name for each collection, with the catalogue first."""
    paths = [_SPEC_DIRECTORY / "tasks.toml", *sorted(_SPEC_DIRECTORY.glob("*-tasks.toml"))]
    return [tomllib.loads(path.read_text(encoding="utf-8")) for path in paths]


@cache
def load_definitions(section: Section) -> dict[str, RawConfig]:
    """Return the configs of all built-in tasks or models, by name."""
    if section == "model":
        return load_builtin_models()
    return {name: config for tasks in load_task_collections() for name, config in tasks.items()}


def get_builtin_config(section: Section, name: object) -> RawConfig:
    """Return a copy of the config of the built-in task or model `name`, or raise `SpecError`."""
    return copy_builtin_config(name, load_definitions(section), section)


def find_matching_names(section: Section, pattern: str) -> list[str]:
    """Return the built-in names that match `pattern`, from the first collection with a match.

    `*` therefore selects only the catalogue, however many collections are added.
    """
    collections = load_task_collections() if section == "task" else [load_builtin_models()]
    matches = (
        [name for name in names if matches_name_pattern(name, pattern)] for names in collections
    )
    return next(filter(None, matches), [])


def partition_spec_arguments(
    arguments: Sequence[str], directory: Path
) -> tuple[list[str], list[str]]:
    """Split command-line `arguments` into built-in spec names and paths.

    Without arguments, select the spec files in `directory`, or `tour` if it has none.
    """
    arguments = (
        arguments or [path.name for path in sorted(directory.glob(f"*{SPEC_SUFFIX}"))] or ["tour"]
    )
    names = [
        argument
        for argument in arguments
        if argument in find_spec_paths()
        or not ((directory / argument).exists() or set(argument) & set("./\\:"))
    ]
    return names, [argument for argument in arguments if argument not in names]

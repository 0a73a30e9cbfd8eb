"""Expanding a `[task.NAME]` or `[model.NAME]` table, and building its tasks or models."""

from collections.abc import Iterable, Iterator
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from ...backends.models.base import Model
from ...backends.models.registry import KINDS, load_kind
from ...backends.models.tuned import Tuned
from ...core.errors import SpecError, format_suggestion, prefix_error_key
from ...core.fingerprints import to_json_value
from ...core.imports import FunctionReference, is_function_reference
from ...core.labels import format_parameterized_name
from ...core.settings import RawConfig
from ...results.records import Sweep
from ..tasks.task import Task
from .builtin import Section, get_builtin_config

MAX_SWEEP_SIZE = 10_000

_SEARCH_KEYS = ("tune", "trials", "select", "search_samples")
_MUTUALLY_EXCLUSIVE_KEYS = ({"epochs", "steps"}, {"noise", "relative_noise"})


def make_task(config: RawConfig, directory: Path) -> Task:
    """Build a task from `config`, resolving its files and modules against `directory`."""
    config = _resolve_paths(config, ("data", "test", "cache"), directory)
    if "data" not in config and is_function_reference(config.get("target")):
        with prefix_error_key("target"):
            config["target"] = FunctionReference.from_string(config["target"], directory)
    return Task(**config)


def _resolve_paths(config: RawConfig, path_keys: Iterable[str], directory: Path) -> RawConfig:
    """Return a copy of `config` with the strings at `path_keys` resolved against `directory`."""
    return config | {
        key: directory / Path(config[key].replace("\\", "/")).expanduser()
        for key in path_keys
        if isinstance(config.get(key), str)
    }


def make_model(config: RawConfig, directory: Path) -> Model:
    """Build a model from `config`, resolving its files and modules against `directory`."""
    config = dict(config)
    if "kind" not in config:
        valid_keys = {"kind", "base", "sweep", *_SEARCH_KEYS}.union(
            *(kind.model_fields for kind in KINDS.values())
        )
        if unknown_keys := config.keys() - valid_keys:
            key = min(unknown_keys)
            raise SpecError(f"unknown key; {format_suggestion(key, valid_keys)}", key)
        raise SpecError(f"is required; {format_suggestion('', KINDS)}", "kind")
    with prefix_error_key("kind"):
        kind = load_kind(str(config.pop("kind")), directory)
    for key in kind.function_keys:
        if is_function_reference(config.get(key)):
            with prefix_error_key(key):
                config[key] = FunctionReference.from_string(config[key], directory)
    search_config = {
        key: config.pop(key)
        for key in _SEARCH_KEYS
        if key in config and key not in kind.model_fields
    }
    model = kind(**_resolve_paths(config, kind.file_keys, directory))
    if search_config.get("tune", False) is not False:
        return Tuned(model, **search_config, name=model.name)
    if search_config and "tune" not in search_config:
        raise SpecError("applies only with tune", next(iter(search_config)))
    return model


def count_sweep_combinations(table: RawConfig) -> int:
    """Return the number of definitions that `table` expands to: 1 if it has no sweep."""
    return prod(map(len, _parse_sweep_grid(table).values()))


def expand_definition(
    section: Section, name: str, table: RawConfig
) -> Iterator[tuple[RawConfig, Sweep | None]]:
    """Yield the config, merged with its `base`, and the `Sweep` of each combination in `table`."""
    if "name" in table:
        raise SpecError(f"unknown key; the name comes from the header [{section}.{name}]", "name")
    config = {key: value for key, value in table.items() if key not in ("base", "sweep")}
    if "base" in table:
        with prefix_error_key("base"):
            config = _merge_configs(get_builtin_config(section, table["base"]), config)
    grid = _parse_sweep_grid(table)
    if isinstance(config.get("tune"), dict) and (conflicts := grid.keys() & config["tune"]):
        raise SpecError(
            "is tuned too, so its sweep would have no effect", f"sweep.{min(conflicts)}"
        )
    kind = KINDS.get(str(config.get("kind")), Model)
    for values in product(*grid.values()):
        combination = dict(zip(grid, values, strict=True))
        display_values = to_json_value(
            {key.removeprefix("params."): value for key, value in combination.items()}
        )
        merged = _merge_configs(config, kind.route_sweep_values(config, combination))
        yield (
            merged | {"name": format_parameterized_name(name, display_values)},
            Sweep(base=name, values=display_values) if grid else None,
        )


def _parse_sweep_grid(table: RawConfig) -> dict[str, list[Any]]:
    """Return the values of each swept key, with a nested `params` table flattened."""
    sweep = table.get("sweep", {})
    if not isinstance(sweep, dict):
        raise SpecError(
            f"should be a table of lists, as in {{ degree = [1, 2] }}; got {sweep!r:.80}", "sweep"
        )
    grid = dict(sweep)
    if isinstance(grid.get("params"), dict):
        grid |= {f"params.{key}": values for key, values in grid.pop("params").items()}
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise SpecError(
                f"should be a list of values to try; got {values!r:.80}", f"sweep.{key}"
            )
    if (size := prod(map(len, grid.values()))) > MAX_SWEEP_SIZE:
        raise SpecError(f"makes {size:,} combinations; the limit is {MAX_SWEEP_SIZE:,}", "sweep")
    return grid


def _merge_configs(base: RawConfig, overrides: RawConfig) -> RawConfig:
    """Apply `overrides` to `base`, dropping the keys that are mutually exclusive with them."""
    dropped_keys = {
        key for group in _MUTUALLY_EXCLUSIVE_KEYS if group & overrides.keys() for key in group
    }
    return {key: value for key, value in base.items() if key not in dropped_keys} | overrides

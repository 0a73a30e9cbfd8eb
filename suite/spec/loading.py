"""Loading a `*.approx.toml` file into its cases."""

import tomllib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ...backends.models.base import Model
from ...core.errors import SpecError, format_suggestion, prefix_error_key
from ...core.settings import Config, OneOrMany, RawConfig
from ...results.records import Sweep
from ..cases import DEFAULT_MODELS, Case, CaseSelection
from ..gate_config import Gate
from ..tasks.task import Task
from .builtin import Section, find_matching_names, get_builtin_config, load_definitions
from .definitions import count_sweep_combinations, expand_definition, make_model, make_task

MAX_SPEC_BYTES = 5_000_000
MAX_TASK_MODEL_PAIRS = 20_000

StringTuple = Annotated[tuple[str, ...], OneOrMany]


class _UseConfig(Config):
    tasks: StringTuple = ()
    tags: StringTuple = ()
    models: StringTuple = ()


class _SpecConfig(CaseSelection):
    description: str = ""
    task: RawConfig = Field(default_factory=dict)
    model: RawConfig = Field(default_factory=dict)
    use: RawConfig = Field(default_factory=dict)
    gate: Any = ()


def load_spec(path: Path, display_name: str | None = None) -> list[Case]:
    """Return a case for each task, model and backend of the spec file at `path`.

    Invalid input raises `SpecError`, which names the file as `display_name` if that is given.
    """
    try:
        return _build_cases(_SpecConfig(**_read_toml(path)), path.parent.resolve())
    except SpecError as error:
        raise SpecError(error.cause, error.key, display_name or str(path)) from None


def _read_toml(path: Path) -> RawConfig:
    try:
        if (size := path.stat().st_size) > MAX_SPEC_BYTES:
            raise SpecError(f"has {size:,} bytes; the limit is {MAX_SPEC_BYTES:,}")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SpecError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SpecError("is not UTF-8, which TOML requires; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise SpecError(f"is not valid TOML: {error}") from None


def _build_cases(spec: _SpecConfig, directory: Path) -> list[Case]:
    with prefix_error_key("use"):
        use = _UseConfig(**spec.use)
        builtin_tasks = _select_by_pattern("task", use.tasks) | _select_by_tag(use.tags)
        builtin_models = _select_by_pattern(
            "model", use.models or (() if spec.model else DEFAULT_MODELS)
        )
    if not (spec.task or builtin_tasks):
        raise SpecError("has no task; add a [task.NAME] table with a target and train")
    task_count = len(builtin_tasks) + _count_definitions("task", spec.task)
    model_count = len(builtin_models) + _count_definitions("model", spec.model)
    if task_count * model_count > MAX_TASK_MODEL_PAIRS:
        raise SpecError(
            f"makes {task_count * model_count:,} pairs of task and model; "
            f"the limit is {MAX_TASK_MODEL_PAIRS:,}"
        )

    tasks = _build_definitions("task", spec.task, builtin_tasks, make_task, directory)
    models = _build_definitions("model", spec.model, builtin_models, make_model, directory)
    has_user_code = not all(model.is_self_contained for model, _ in models)
    gates = _parse_gates(spec.gate)
    cases = [
        Case(
            task,
            model,
            backend,
            spec.seeds,
            [gate for gate in gates if gate.matches(task.label, model.label, backend)],
            task_sweep,
            model_sweep,
            code_directory=str(directory) if has_user_code else None,
        )
        for task, task_sweep in tasks
        for model, model_sweep in models
        for backend in spec.select_backends(model)
    ]
    if not cases:
        raise SpecError(f"none of the models runs on {list(spec.backends or ())}", "backends")
    for number, gate in enumerate(gates, 1):
        matches = [
            case for case in cases if gate.matches(case.task.label, case.model.label, case.backend)
        ]
        if not matches:
            patterns = f"task = {gate.task!r}, model = {gate.model!r}, backend = {gate.backend!r}"
            raise SpecError(f"matches no case of this file ({patterns})", f"gate[{number}]")
        # A limit must not pass merely because all of its cases are skipped.
        if (gate.at_most or gate.at_least) and all(case.skip_reason for case in matches):
            cases = [replace(case, may_skip=False) if case in matches else case for case in cases]
    return cases


def _select_by_pattern(section: Section, patterns: tuple[str, ...]) -> dict[str, RawConfig]:
    with prefix_error_key(f"{section}s"):
        # A pattern without a match is looked up as a name, which raises with a suggestion.
        return {
            name: get_builtin_config(section, name)
            for pattern in patterns
            for name in find_matching_names(section, pattern) or [pattern]
        }


def _select_by_tag(tags: tuple[str, ...]) -> dict[str, RawConfig]:
    if not tags:
        return {}  # without loading the built-in tasks
    tags_by_task = {
        name: set(config.get("tags", ())) for name, config in load_definitions("task").items()
    }
    valid_tags = set().union(*tags_by_task.values())
    requested_tags = {tag.replace("-", " ").replace("_", " ") for tag in tags}
    if unknown_tags := requested_tags - valid_tags:
        tag = min(unknown_tags)
        raise SpecError(
            f"no built-in task has the tag {tag!r}; {format_suggestion(tag, valid_tags)}", "tags"
        )
    return {
        name: get_builtin_config("task", name)
        for name, task_tags in tags_by_task.items()
        if task_tags & requested_tags
    }


def _count_definitions(section: Section, tables: RawConfig) -> int:
    count = 0
    for name, table in tables.items():
        with prefix_error_key(f"{section}.{name}"):
            if not isinstance(table, dict):
                raise SpecError(f"each {section} needs a name of its own, as in [{section}.NAME]")
            count += count_sweep_combinations(table)
    return count


def _build_definitions[Definition: Task | Model](
    section: Section,
    tables: dict[str, RawConfig],
    builtin_configs: dict[str, RawConfig],
    build: Callable[[RawConfig, Path], Definition],
    directory: Path,
) -> list[tuple[Definition, Sweep | None]]:
    """Return the tasks or models of `builtin_configs` and then of `tables`, with their sweeps."""
    by_name: dict[str, tuple[Definition, Sweep | None]] = {}
    for name, table in tables.items():
        with prefix_error_key(f"{section}.{name}"):
            if name in builtin_configs:
                raise SpecError(f"[use] selects a {section} of the same name; rename this one")
            for config, sweep in expand_definition(section, name, table):
                definition = build(config, directory)
                existing, _ = by_name.setdefault(config["name"], (definition, sweep))
                if existing is not definition and (
                    _get_explicit_fields(existing) != _get_explicit_fields(definition)
                ):
                    raise SpecError(f"two different {section}s are named {config['name']}")
    builtins = [(build(config, directory), None) for config in builtin_configs.values()]
    return [*builtins, *by_name.values()]


def _get_explicit_fields(definition: Task | Model) -> RawConfig:
    return {key: getattr(definition, key) for key in definition.model_fields_set}


def _parse_gates(tables: Any) -> list[Gate]:
    if not isinstance(tables, list | tuple) or not all(isinstance(item, dict) for item in tables):
        raise SpecError("should be written [[gate]], with double brackets", "gate")
    gates = []
    for number, table in enumerate(tables, 1):
        with prefix_error_key(f"gate[{number}]"):
            gates.append(Gate(**table))
    return gates

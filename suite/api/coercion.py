"""Converting the arguments of the Python API into tasks, models and backends."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...backends.interfaces import BackendName
from ...backends.models.base import Model
from ...backends.models.coercion import to_model
from ...core.errors import SpecError
from ...core.json_types import JsonObject
from ...core.labels import format_parameterized_name
from ...results.records import Sweep
from ..cases import Case
from ..spec.builtin import get_builtin_config
from ..tasks.task import Task


def to_task(task: Task | str) -> Task:
    """Return `task`, or the built-in task that it names."""
    if not isinstance(task, Task | str):
        raise SpecError(f"should be a Task or a built-in task's name; got {task!r:.80}", "task")
    return Task(**get_builtin_config("task", task)) if isinstance(task, str) else task


def to_tasks(tasks: Any) -> list[Task]:
    """Convert one task, an iterable of tasks, or a mapping from names to tasks into a list."""
    if isinstance(tasks, Mapping):
        return [to_task(task).replace(name=name) for name, task in tasks.items()]
    items = [tasks] if isinstance(tasks, Task | str) else tasks
    return _deduplicate_labels([to_task(task) for task in items])


def to_models(models: Any) -> list[Model]:
    """Convert one model, a list or tuple of them, or a mapping from names to models into a list."""
    if isinstance(models, Mapping):
        return [to_model(model).replace(name=name) for name, model in models.items()]
    items = models if isinstance(models, list | tuple) else [models]
    return _deduplicate_labels([to_model(model) for model in items])


def choose_backend(task: Task, model: Model, requested: BackendName | None) -> BackendName:
    """Return `requested` if given, or else the first backend that can fit `model` to `task`."""
    supported = model.get_supported_backends()
    if not supported or (requested and requested not in supported):
        names = ", ".join(supported) or "none of its backends"
        raise SpecError(f"{model.label} runs on {names}, not on {requested!r}", "backend")
    runnable = (name for name in supported if not Case(task, model, name).skip_reason)
    # If none can run here, prefer a backend that supports the model's settings and the data size.
    compatible = (
        name
        for name in supported
        if not model.get_skip_reason(
            name, task.source.sample_count, task.source.encoded_input_count
        )
    )
    return requested or next(runnable, None) or next(compatible, supported[0])


def infer_sweeps(items: Sequence[Task | Model]) -> list[Sweep | None]:
    """Return each item's `Sweep`, or None unless its family varies in one or two settings."""
    varying_params = _find_varying_params(items, _get_family)
    return [
        Sweep(base=_get_family(item), values=params) if 0 < len(params) <= 2 else None
        for item, params in zip(items, varying_params, strict=True)
    ]


def _deduplicate_labels[Item: (Task, Model)](items: Sequence[Item]) -> list[Item]:
    """Name the unnamed items that share a label, by their differing settings or else by number."""
    label_counts = Counter(item.label for item in items)
    varying_params = _find_varying_params(items, lambda item: item.label)
    renamed: list[Item] = []
    use_counts: Counter[str] = Counter()
    for item, params in zip(items, varying_params, strict=True):
        use_counts[item.label] += 1
        if not item.name and label_counts[item.label] > 1:
            name = format_parameterized_name(item.label, params)
            if len(name) > 80 or use_counts[name]:
                name = f"{item.label}#{use_counts[item.label]}"
            use_counts[name] += 1
            item = item.replace(name=name)
        renamed.append(item)
    return renamed


def _get_family(item: Task | Model) -> str:
    return item.source.family if isinstance(item, Task) else item.family


def _find_varying_params(
    items: Sequence[Task | Model], get_group: Callable[[Task | Model], str]
) -> list[JsonObject]:
    """Return each item's values of the settings that vary within its group."""
    all_params = [
        item.to_config() if isinstance(item, Task) else item.get_params() for item in items
    ]
    groups: dict[str, list[JsonObject]] = {}
    for item, params in zip(items, all_params, strict=True):
        groups.setdefault(get_group(item), []).append(params)
    varying_keys = {group: _find_differing_keys(members) for group, members in groups.items()}
    return [
        {key: params.get(key) for key in varying_keys[get_group(item)]}
        for item, params in zip(items, all_params, strict=True)
    ]


def _find_differing_keys(configs: Sequence[JsonObject]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config)
    return [
        key for key in keys if any(config.get(key) != configs[0].get(key) for config in configs)
    ]

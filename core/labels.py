"""Matching and formatting the names of tasks, models and backends."""

from collections.abc import Mapping
from fnmatch import fnmatchcase


def matches_name_pattern(name: str, pattern: str) -> bool:
    """Match with the wildcards `*` and `?`. Brackets are literal, since sweep names have them."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def format_parameterized_name(name: str, values: Mapping[str, object]) -> str:
    """Append `values` to `name`: "poly" and {"degree": 2} give "poly(degree=2)"."""

    def format_value(value: object) -> str:
        if isinstance(value, list | tuple):
            return f"[{','.join(map(format_value, value))}]"
        return str(value).lower() if isinstance(value, bool) else str(value)

    arguments = ",".join(f"{key}={format_value(value)}" for key, value in values.items())
    return f"{name}({arguments})" if values else name


def format_task_label(task: str, output: str) -> str:
    """Return "task[output]", or `task` if `output` is empty."""
    return f"{task}[{output}]" if output else task

"""The built-in models' configurations. Few imports keep `approxbench list` fast."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from ...core.errors import SpecError, format_suggestion


@cache
def load_builtin_models() -> dict[str, dict[str, Any]]:
    """Return each built-in model's configuration by name. Callers must not modify the result."""
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def copy_builtin_config(
    name: object, configs: dict[str, dict[str, Any]], section: str
) -> dict[str, Any]:
    """Return a copy of `configs[name]` with its name. `section` is "model" or "task"."""
    if not isinstance(name, str) or name not in configs:
        raise SpecError(
            f"there is no built-in {section} {name!r}; {format_suggestion(str(name), configs)}"
        )
    return configs[name] | {"name": name}

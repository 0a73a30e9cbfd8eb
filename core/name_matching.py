"""Matching names to columns. An exact match outranks a looser one, and a tie is an error."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

from .errors import SpecError

type MatchRule = Callable[[str, str], bool]

_UNIT_SUFFIX = re.compile(r"\s*[(\[].*[)\]]$")


class AmbiguousNameError(ValueError):
    """A name matches two columns equally well, or two names match one column."""


@lru_cache(4096)
def normalize_name(name: str) -> str:
    """Return `name` case-folded, and without a leading `#`, whitespace and underscores."""
    return "".join(
        unicodedata.normalize("NFC", name).lstrip("#").casefold().replace("_", " ").split()
    )


def _sanitize_name(name: str) -> str:
    """Sanitize `name` as model converters do, so that `1st floor` matches their `_1st_floor`."""
    return re.sub(r"[^0-9A-Za-z]", "_", name).lstrip("_")


def _matches_without_unit(name: str, column: str) -> bool:
    return normalize_name(name) == normalize_name(_UNIT_SUFFIX.sub("", column))


COLUMN_RULES: tuple[MatchRule, ...] = (
    str.__eq__,
    lambda name, column: normalize_name(name) == normalize_name(column),
    _matches_without_unit,
)
MODEL_RULES: tuple[MatchRule, ...] = (
    *COLUMN_RULES,
    lambda name, column: _matches_without_unit(column, name),
    lambda name, column: _sanitize_name(name) == _sanitize_name(column) != "",
    lambda name, column: (
        normalize_name(_sanitize_name(name)) == normalize_name(_sanitize_name(column)) != ""
    ),
)


def match_names(
    names: Sequence[str], columns: Sequence[str], rules: Sequence[MatchRule] = COLUMN_RULES
) -> dict[str, int]:
    """Return the index in `columns` of each name that has a match, applying `rules` in order."""
    indices: dict[str, int] = {}
    for rule in rules:
        available = sorted(set(range(len(columns))) - set(indices.values()))
        for name in [name for name in dict.fromkeys(names) if name not in indices]:
            matches = [index for index in available if rule(name, columns[index])]
            if len(matches) > 1:
                raise AmbiguousNameError(
                    f"{len(matches)} columns named {name!r}: "
                    f"{[columns[index] for index in matches]!r:.200}"
                )
            if matches:
                indices[name] = matches[0]
        for index, count in Counter(indices.values()).items():
            if count > 1:
                conflicting_names = " and ".join(
                    repr(name) for name in indices if indices[name] == index
                )
                raise AmbiguousNameError(f"one column, {columns[index]!r}, for {conflicting_names}")
    return indices


def has_column(name: str, columns: Sequence[str]) -> bool:
    """Return whether `name` matches one of `columns` under any of `COLUMN_RULES`."""
    return any(rule(name, column) for rule in COLUMN_RULES for column in columns)


def find_columns(names: Sequence[str], columns: Sequence[str]) -> list[int]:
    """Return each name's index in `columns`. Raise `SpecError` unless the match is one-to-one."""
    try:
        indices = match_names(names, columns)
    except AmbiguousNameError as error:
        raise SpecError(f"the table has {error}") from None
    for name in names:
        if name not in indices:
            for other_name, index in indices.items():
                if has_column(name, [columns[index]]):
                    raise SpecError(
                        f"the table has one column, {columns[index]!r}, "
                        f"for {other_name!r} and {name!r}"
                    )
            raise SpecError(f"the table has no column {name!r}; it has {list(columns)!r:.200}")
    return [indices[name] for name in names]

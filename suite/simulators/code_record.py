"""The `.fingerprint` file that records which simulator code a cache was verified against."""

import os
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from ...results.run_record import Record
from ...results.storage.io import write_atomically


class CodeRecord(Record):
    """The fingerprint of the code that a cache was verified against, stored next to the cache."""

    digests: dict[str, str]  # from `compute_code_digests`; "" for a variable that calls modify
    scopes: list[str] | None = None  # a fingerprint of each verified set of points; None for all

    @property
    def ignored_digests(self) -> dict[str, str]:
        """The entries of `digests` for variables that calls modify."""
        return {key: "" for key, digest in self.digests.items() if not digest}

    def matches(self, digests: Mapping[str, str]) -> bool:
        """Return whether `digests` equal the stored ones, ignoring variables that calls modify."""
        pairs = [(self.digests.get(key), digests.get(key)) for key in {*self.digests, *digests}]
        return all(old == new or "" in (old, new) for old, new in pairs)


def read_code_record(cache_path: Path) -> CodeRecord | None:
    """Return the cache's record, None if it is missing, or an empty record if it is corrupt."""
    try:
        return CodeRecord.model_validate_json(_get_record_path(cache_path).read_bytes())
    except FileNotFoundError:
        return None
    except OSError, ValidationError:
        return CodeRecord(digests={})


def write_code_record(cache_path: Path, record: CodeRecord) -> None:
    """Store `record`. Skip a read-only directory, so that its cache remains usable."""
    if record != read_code_record(cache_path) and os.access(cache_path.parent, os.W_OK):
        write_atomically(_get_record_path(cache_path), record.model_dump_json(indent=1) + "\n")


def _get_record_path(cache_path: Path) -> Path:
    return cache_path.with_name(f"{cache_path.name}.fingerprint")

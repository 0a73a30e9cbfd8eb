"""Atomic writes, file locks and validated reads of versioned JSON files."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...core.errors import ResultsError
from ...core.json_types import JsonObject
from ..run_record import Record
from .migrations import migrate_format_1

FORMAT_VERSION = 2


class MergeConflictError(ResultsError):
    """The error for a file that contains git conflict markers."""


def write_atomically(path: Path, content: str | bytes, *, durable: bool = False) -> None:
    """Atomically replace `path` with `content`. If `durable` is true, call `fsync` first."""
    target = Path(os.path.realpath(path))  # replace a symlink's target, not the symlink
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise ResultsError(f"cannot write {path}: {error.strerror}") from None


def append_text(path: Path, text: str) -> None:
    """Append `text` to `path`, creating the file and its directory if necessary."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(text.encode())
    except OSError as error:
        raise ResultsError(f"cannot write {path}: {error.strerror}") from None


def delete_file(path: Path) -> None:
    """Delete `path` if it exists."""
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise ResultsError(f"cannot delete {path}: {error.strerror}") from None


@contextmanager
def acquire_file_lock(path: Path, *, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive lock on `path`, using the lock file `<path>.lock`.

    If `blocking` is false and another process holds the lock, raise `TimeoutError`.
    """
    from filelock import FileLock  # slow to import

    lock_path = f"{os.path.realpath(path)}.lock"
    lock = FileLock(lock_path, mode=0o666, blocking=blocking, poll_interval=0.005)
    try:
        lock.acquire()
    except TimeoutError:
        raise
    except OSError as error:
        raise ResultsError(f"cannot write {lock_path}: {error.strerror}") from None
    try:
        yield
    finally:
        with suppress(OSError):  # filelock makes a waiting process open the path again
            os.unlink(lock_path)
        lock.release()


def read_json(path: Path, file_kind: str) -> dict[str, Any]:
    """Read `path` and migrate it to the current format. `file_kind` names it in errors."""
    try:
        return parse_versioned_json(path.read_bytes(), path, file_kind)
    except FileNotFoundError:
        raise ResultsError(f"the {file_kind} {path} does not exist") from None
    except OSError as error:
        raise ResultsError(f"cannot read the {file_kind} {path}: {error.strerror}") from None


def parse_versioned_json(text: bytes, path: Path, file_kind: str) -> dict[str, Any]:
    """Parse `text`, the content of `path`, and migrate it to the current format."""
    try:
        content = json.loads(text)
    except ValueError as error:
        if re.search(rb"(?m)^(<{7}|>{7}) ", text):
            raise MergeConflictError(
                f"the {file_kind} {path} is corrupt: it has git's conflict markers; keep either "
                "side (git checkout --ours or --theirs), then record it again"
            ) from None
        raise ResultsError(f"the {file_kind} {path} is corrupt: {error}") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise ResultsError(
            f"the {file_kind} {path} is corrupt, or was not written by approxbench: "
            "it has no integer `format` key"
        )
    if content["format"] > FORMAT_VERSION:
        raise ResultsError(
            f"the {file_kind} {path} has the newer format {content['format']}, and this release "
            f"reads up to {FORMAT_VERSION}; upgrade approxbench"
        )
    try:
        return migrate_format_1(content) if content["format"] == 1 else content
    except (LookupError, TypeError, AttributeError) as error:
        raise ResultsError(f"the {file_kind} {path} is corrupt: {error!r}") from None


def parse_record[R: Record](
    record_type: type[R], content: JsonObject, path: Path, file_kind: str
) -> R:
    """Validate `content`, which was read from `path`, as a `record_type`."""
    try:
        return record_type.model_validate(content)
    except ValidationError as error:
        details = error.errors()[0]
        location = ".".join(map(str, details["loc"]))
        raise ResultsError(
            f"the {file_kind} {path} is corrupt: {location}: {details['msg']}"
        ) from None


def make_file_stem(name: str, identity: str) -> str:
    """Return a portable file stem: a slug of `name`, made unique by a hash of `identity`."""
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:48]
    return f"{slug or 'x'}-{sha256(identity.encode()).hexdigest()[:6]}"

"""A set of results, in memory and on disk as `results.json` and `.npz` figure data."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from hashlib import sha256
from operator import or_
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pydantic import Field

from ...core.errors import ResultsError
from ..environment import Environment
from ..metrics.registry import EXTRAPOLATION_RMSE, INTERPOLATION_RMSE, TRAIN_RMSE
from ..records import CaseRecord, CollectionRecord
from ..run_record import Record
from .io import FORMAT_VERSION, parse_record, read_json, write_atomically
from .output_directory import RESULTS_FILE, OutputDirectory

NamedArrays = Mapping[str, Any]


class ResultsFile(Record):
    """The schema of `results.json`."""

    format: int = FORMAT_VERSION
    environment: Environment
    cases: list[CaseRecord]
    references: list[CaseRecord] = Field(default_factory=list)
    collection: CollectionRecord = Field(default_factory=CollectionRecord)


def pack_figure_data(arrays: NamedArrays) -> bytes:
    """Serialize `arrays` in `.npz` format."""
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


@dataclass
class FigureDataStore:
    """Content-addressed `.npz` data, so that a record never refers to another run's arrays."""

    directories: Sequence[Path] = ()  # new data is written to the first, or else kept in memory
    _in_memory: dict[str, bytes] = field(default_factory=dict)

    def store_packed(self, packed: bytes) -> str:
        """Store the `.npz` data `packed` and return its name."""
        name = sha256(packed).hexdigest()[:20]
        if not self.directories:
            self._in_memory[name] = packed
        elif self.read_packed(name) != packed:
            write_atomically(self.directories[0] / "views" / f"{name}.npz", packed)
        return name

    def find_path(self, name: str) -> Path | None:
        """Return the path of the first file that stores `name`, or None."""
        paths = [directory / "views" / f"{name}.npz" for directory in self.directories]
        return next(filter(Path.is_file, paths), None) if re.fullmatch(r"\w+", name) else None

    def read_packed(self, name: str) -> bytes | None:
        """Return the `.npz` data stored as `name`, or None."""
        path = self.find_path(name)
        return path.read_bytes() if path else self._in_memory.get(name)

    def load_arrays(self, case: CaseRecord) -> NamedArrays | None:
        """Return the figure data of the first seed of `case`, or None if it has none."""
        name = case.runs[0].views if case.status == "ok" else None
        if not (name and (packed := self.read_packed(name))):
            return None
        try:
            return dict(np.load(io.BytesIO(packed)))
        except (BadZipFile, ValueError) as error:
            raise ResultsError(f"{self.find_path(name)} is corrupt: {error}") from None


@dataclass(frozen=True)
class ResultSet:
    """The records of a run, with their environment and figure data."""

    environment: Environment
    cases: Sequence[CaseRecord]
    references: Sequence[CaseRecord] = ()  # use no training data, such as Taylor series
    figure_data: FigureDataStore = field(default_factory=FigureDataStore)
    collection: CollectionRecord = field(default_factory=CollectionRecord)
    is_outdated: bool = False  # a later run started in their directory but saved no results

    @property
    def records(self) -> list[CaseRecord]:
        return [*self.cases, *self.references]

    @classmethod
    def load(cls, path: Path) -> ResultSet:
        """Load the results file `path`, or the `results.json` in the directory `path`."""
        path = path / RESULTS_FILE if path.is_dir() else path
        if "baseline" in (content := read_json(path, "results file")):
            raise ResultsError(f"{path} is a baseline; expected the results that a run saved")
        stored = parse_record(ResultsFile, content, path, "results file")
        return cls(
            environment=stored.environment,
            cases=stored.cases,
            references=stored.references,
            figure_data=FigureDataStore([path.parent]),
            collection=stored.collection,
            is_outdated=OutputDirectory(path.parent).is_outdated(path),
        )

    def save(self, directory: Path) -> None:
        """Write `results.json` and the figure data to `directory`."""
        destination = FigureDataStore([directory])
        for name in {run.views for case in self.records for run in case.runs if run.views}:
            if not destination.find_path(name) and (packed := self.figure_data.read_packed(name)):
                destination.store_packed(packed)
        content = ResultsFile(
            environment=self.environment,
            cases=list(self.cases),
            references=list(self.references),
            collection=self.collection,
        )
        write_atomically(directory / RESULTS_FILE, content.model_dump_json(indent=1), durable=True)
        OutputDirectory(directory).mark_results(outdated=self.is_outdated)


def merge_results(shards: Mapping[str, ResultSet]) -> ResultSet:
    """Merge `shards`, keyed by source name. Raise `ResultsError` if two of them conflict."""
    # Each value is paired with the name of its source, for error messages.
    records: dict[str, tuple[str, CaseRecord]] = {}
    fingerprints: dict[str, tuple[str, str]] = {}
    versions: dict[str, tuple[str, str]] = {}
    for source, shard in shards.items():
        for library, version in shard.environment.get("versions", {}).items():
            first_source, first_version = versions.setdefault(library, (source, version))
            if first_version != version:
                raise _make_merge_error(
                    first_source, source, f"they ran {library} {first_version} and {version}"
                )
        for case in shard.records:
            if not case.test:  # different tests may have unnamed tasks with the same label
                first_source, fingerprint = fingerprints.setdefault(
                    case.title, (source, case.task_fingerprint)
                )
                if fingerprint != case.task_fingerprint and first_source != source:
                    raise _make_merge_error(
                        first_source, source, f"they define the task {case.task} differently"
                    )
            first_source, first = records.setdefault(case.id, (source, case))
            if first.status == "skipped":
                records[case.id] = source, case
            elif case.status != "skipped" and _serialize_outcome(first) != _serialize_outcome(case):
                raise _make_merge_error(
                    first_source, source, f"they have different results for {case.id}"
                )
    merged = [case for _, case in records.values()]
    cpus = dict.fromkeys(shard.environment.get("cpu", "") for shard in shards.values())
    environment = next(iter(shards.values())).environment | {
        "versions": {library: version for library, (_, version) in versions.items()},
        "cpu": " and ".join(cpus),
    }
    return ResultSet(
        environment,
        [case for case in merged if not case.is_reference],
        [case for case in merged if case.is_reference],
        FigureDataStore(
            [path for shard in shards.values() for path in shard.figure_data.directories]
        ),
        reduce(or_, (shard.collection for shard in shards.values())),
        any(shard.is_outdated for shard in shards.values()),
    )


def _serialize_outcome(case: CaseRecord) -> str:
    errors = [
        case.get_values_by_seed(metric)
        for metric in (TRAIN_RMSE, INTERPOLATION_RMSE, EXTRAPOLATION_RMSE)
    ]
    return json.dumps([case.status, case.task_fingerprint, case.model_fingerprint, errors])


def _make_merge_error(first_source: str, second_source: str, reason: str) -> ResultsError:
    return ResultsError(f"cannot merge {first_source} and {second_source}: {reason}")

"""Checkpoints of finished runs, as JSON Lines, from which an interrupted sweep can resume."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from ...core.fingerprints import compute_fingerprint
from ...results.environment import get_library_versions
from ...results.metrics.registry import METRICS
from ...results.run_record import RunRecord
from ...results.storage.io import append_text, delete_file
from ...results.storage.result_set import FigureDataStore
from ..cases import Case, CaseId

_PACKAGE_ROOT = Path(__file__).parents[2]


@cache
def compute_code_digest() -> str:
    """Return a digest of approxbench's source, which can change without a new version number."""
    paths = [
        path
        for package in ("core", "backends", "results", "suite")
        for path in (_PACKAGE_ROOT / package).rglob("*.py")
    ]
    source = "".join(path.read_text(encoding="utf-8") for path in sorted(paths, key=Path.as_posix))
    return sha256(source.encode()).hexdigest()[:12]


class CheckpointStore:
    """One checkpoint file for each reproducible case, with one line for each finished seed."""

    def __init__(self, output_directory: Path, *, resume: bool) -> None:
        self._directory = output_directory / "runs"
        self._resume = resume
        self._figure_data = FigureDataStore([output_directory])
        self._paths: dict[CaseId, Path] = {}
        self._runs_by_path: dict[Path, dict[int, list[RunRecord]]] = {}

    def write_runs(self, case: Case, runs: list[RunRecord]) -> None:
        """Append one seed's `runs`, one for each output, if `case` is reproducible."""
        if _is_reproducible(case):
            line = json.dumps({"case": str(case.id), "runs": [run.to_flat_dict() for run in runs]})
            # The leading newline ends any line that a killed process left incomplete.
            append_text(self._prepare_path(case), f"\n{line}")

    def read_runs(self, case: Case, seed: int) -> list[RunRecord] | None:
        """Return the stored run of `seed` for each output, or None if it must be fitted again."""
        if not (self._resume and _is_reproducible(case)):
            return None
        if any(METRICS[key].is_time for key in case.gate.at_most | case.gate.at_least):
            return None  # a limit on time requires a new measurement
        path = self._prepare_path(case)
        if path not in self._runs_by_path:
            self._runs_by_path[path] = dict(_iter_stored_runs(path))
        runs = self._runs_by_path[path].get(seed)
        lacks_figure_data = seed == 0 and not all(
            self._figure_data.find_path(run.views or "") for run in runs or ()
        )
        return None if lacks_figure_data else runs

    def _prepare_path(self, case: Case) -> Path:
        """Return the case's checkpoint path. Unless resuming, delete the file on first use."""
        if case.id not in self._paths:
            task = case.task
            fingerprint = compute_fingerprint([
                [str(case.id), task.fingerprint, task.source.content_digest, task.scoring],
                case.model_fingerprint,
                [compute_code_digest(), get_library_versions()],
            ])  # fmt: skip
            path = self._directory / f"{fingerprint}.jsonl"
            if not self._resume:
                delete_file(path)
            self._paths[case.id] = path
        return self._paths[case.id]


def _is_reproducible(case: Case) -> bool:
    """Return whether the case's settings determine its result, which user code does not ensure."""
    return case.model.is_self_contained and case.task.source.is_self_contained


def _iter_stored_runs(path: Path) -> Iterator[tuple[int, list[RunRecord]]]:
    """Yield each stored seed and its runs. Ignore a missing file and corrupt lines."""
    with suppress(OSError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                raw_runs = json.loads(line)["runs"]
                if all(run.keys() >= METRICS.keys() for run in raw_runs):
                    runs = [RunRecord.model_validate(run | {"reused": True}) for run in raw_runs]
                    yield runs[0].seed, runs

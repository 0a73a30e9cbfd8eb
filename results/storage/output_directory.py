"""The output directory, in which only files that approxbench wrote are replaced or deleted.

A manifest lists each report file with its digest, so files that a user has edited or replaced are
detected. The gate summary can be written outside an output directory, so it embeds its own digest.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from pydantic import Field

from ...core.errors import ResultsError
from ..run_record import Record
from .io import (
    FORMAT_VERSION,
    acquire_file_lock,
    delete_file,
    make_file_stem,
    parse_record,
    read_json,
    write_atomically,
)
from .migrations import is_legacy_gate_summary, list_report_files, read_text_or_empty

MANIFEST_FILE = "approxbench-files.json"
HISTORY_MANIFEST_FILE = "approxbench-history.json"
HISTORY_FILE = "history.md"
RESULTS_FILE = "results.json"
GATE_SUMMARY_FILE = "gate.md"

_TABLE_FILES = ("report.md", "results.csv")
_PLOT_REPORT_FILES = ("report.html", "tables.tex")
_RUN_FILES = (RESULTS_FILE, GATE_SUMMARY_FILE, MANIFEST_FILE, *_TABLE_FILES)


class _Manifest(Record):
    format: int = FORMAT_VERSION
    # Digests by file name. A file that is being replaced has both its new and its old digest.
    files: dict[str, list[str]] = Field(default_factory=dict)
    outdated_results: str | None = None  # the digest of `RESULTS_FILE`, if it is outdated


class OutputDirectory:
    """The directory at `path`, whose report files are listed in the file `manifest_name`."""

    def __init__(self, path: Path, manifest_name: str = MANIFEST_FILE) -> None:
        self.path, self._manifest_path = path, path / manifest_name

    def check_writable(
        self, *, plots: bool, gate_summary: bool = False, inputs: Iterable[str | Path | None] = ()
    ) -> None:
        """Raise `ResultsError` if writing would overwrite a user's file or one of `inputs`."""
        subdirectories = ("views", "runs", *(("figures", "predictions") if plots else ()))
        for path in (self.path, *(self.path / name for name in subdirectories)):
            if path.exists() and not path.is_dir():
                raise ResultsError(f"cannot write to {path}: it is a file, not a directory")
        if (self.path / RESULTS_FILE).exists() and not self._has_results():
            raise _make_overwrite_error(self.path / RESULTS_FILE)
        digests = self._load_manifest().files
        for name in (*_TABLE_FILES, *_PLOT_REPORT_FILES, *digests) if plots else _TABLE_FILES:
            path = self.path / name
            if path.exists() and _compute_digest(path) not in digests.get(name, ()):
                raise _make_overwrite_error(path)
        if gate_summary:
            _check_gate_summary_writable(self.path / GATE_SUMMARY_FILE)
        self.check_no_input_overlap(inputs)

    def check_no_input_overlap(self, inputs: Iterable[str | Path | None]) -> None:
        """Raise `ResultsError` if a run would replace one of `inputs`, the files that it reads."""
        if input_paths := {Path(path).resolve() for path in inputs if path}:
            for name in (".", *_RUN_FILES, *self._load_manifest().files):
                if (path := (self.path / name).resolve()) in input_paths:
                    raise ResultsError(
                        f"{path} is both read and written by this run; "
                        "choose another output directory"
                    )

    def mark_previous_run_outdated(self) -> None:
        """Invalidate the previous run's output, in case the current run does not finish."""
        if self.path.is_dir():
            with acquire_file_lock(self.path / MANIFEST_FILE):
                self.delete_gate_summary()
                if self._has_results():
                    self.mark_results(outdated=True)

    def delete_gate_summary(self) -> None:
        """Delete `GATE_SUMMARY_FILE` if approxbench wrote it and it is unmodified."""
        if _is_gate_summary(self.path / GATE_SUMMARY_FILE):
            delete_file(self.path / GATE_SUMMARY_FILE)

    def mark_results(self, *, outdated: bool) -> None:
        """Record in the manifest whether the current `RESULTS_FILE` is outdated."""
        manifest = self._load_manifest()
        manifest.outdated_results = _compute_digest(self.path / RESULTS_FILE) if outdated else None
        self._save_manifest(manifest)

    def is_outdated(self, results_path: Path) -> bool:
        """Return whether the manifest marks the content of `results_path` as outdated."""
        digest = self._load_manifest().outdated_results if self._manifest_path.exists() else None
        return digest is not None and digest == _compute_digest(results_path)

    def register_legacy_report(self) -> None:
        """Add a format 1 report to the manifest, before its `RESULTS_FILE` is replaced."""
        self._save_manifest(self._load_manifest())

    def replace_report(self, files: Mapping[str, str | bytes]) -> None:
        """Write `files`, and delete the previous report's other files, which would be stale."""
        manifest = self._load_manifest()
        on_disk = {name: _compute_digest(self.path / name) for name in (*manifest.files, *files)}
        unmodified = {name for name, digests in manifest.files.items() if on_disk[name] in digests}
        new_digests = {name: [_compute_digest(content)] for name, content in files.items()}
        for name in files.keys() - unmodified:
            if (self.path / name).exists() and on_disk[name] not in new_digests[name]:
                raise _make_overwrite_error(self.path / name)
        # List both old and new digests until the end, so that a crash leaves no file untracked.
        manifest.files |= {name: [*new_digests[name], on_disk[name]] for name in files}
        self._save_manifest(manifest)
        for name, content in files.items():
            write_atomically(self.path / name, content)
        for name in unmodified - files.keys():
            delete_file(self.path / name)
        self._save_manifest(manifest.model_copy(update={"files": new_digests}))

    def _has_results(self) -> bool:
        with suppress(ResultsError):
            return read_json(self.path / RESULTS_FILE, "results").keys() >= {"environment", "cases"}
        return False

    def _load_manifest(self) -> _Manifest:
        path, manifest = self._manifest_path, _Manifest()
        if path.exists():
            manifest = parse_record(_Manifest, read_json(path, "file list"), path, "file list")
        manifest.files = {
            name: digests for name, digests in manifest.files.items() if _is_report_name(name)
        }
        if not manifest.files and path.name == MANIFEST_FILE:
            manifest.files = {
                name: [_compute_digest(self.path / name)]
                for name in self._list_legacy_report_files()
            }
        return manifest

    def _list_legacy_report_files(self) -> list[str]:
        with suppress(ResultsError, LookupError, TypeError):
            content = read_json(self.path / RESULTS_FILE, "results")
            if content["format"] == 1:
                tasks = {(case["task"], case["task_fingerprint"]) for case in content["cases"]}
                return list_report_files(
                    self.path, [build_prediction_path(*task) for task in tasks]
                )
        return []

    def _save_manifest(self, manifest: _Manifest) -> None:
        write_atomically(self._manifest_path, manifest.model_dump_json(indent=1))


def build_prediction_path(task: str, task_fingerprint: str) -> str:
    """Return the path of a task's predictions, relative to the output directory."""
    return f"predictions/{make_file_stem(task, task + task_fingerprint)}.csv"


def _check_gate_summary_writable(path: Path) -> None:
    is_empty = path.is_file() and not path.stat().st_size
    if path.exists() and not (is_empty or _is_gate_summary(path)):
        raise _make_overwrite_error(path)


def write_gate_summary(path: Path, markdown: str) -> None:
    """Write `markdown` and its digest to `path`, unless that would overwrite a user's file."""
    _check_gate_summary_writable(path)
    write_atomically(path, _append_digest(markdown))


def _append_digest(markdown: str) -> str:
    return f"{markdown}\n<!-- approxbench {_compute_digest(markdown)} -->\n"


def _is_gate_summary(path: Path) -> bool:
    text = read_text_or_empty(path)
    return text == _append_digest(text.rpartition("\n<!--")[0]) or is_legacy_gate_summary(text)


def _is_report_name(name: str) -> bool:
    """Return whether a manifest may list `name`. A path outside the directory is never valid."""
    parent = Path(name).parent.as_posix()
    return parent in ("figures", "predictions") or name in (
        *_TABLE_FILES,
        *_PLOT_REPORT_FILES,
        HISTORY_FILE,
    )


def _compute_digest(content: Path | str | bytes) -> str:
    if isinstance(content, Path):
        content = content.read_bytes() if content.is_file() else b""
    data = content.encode() if isinstance(content, str) else content
    return sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:16]  # git may convert newlines


def _make_overwrite_error(path: Path) -> ResultsError:
    return ResultsError(
        f"will not replace {path}: approxbench did not write it, or it has changed since; "
        "move it, or choose another output path"
    )

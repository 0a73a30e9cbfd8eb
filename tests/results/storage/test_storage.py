import errno
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from approxbench import ResultsError
from approxbench.results.gate.baseline import BaselineEntry, load_baseline, update_baseline
from approxbench.results.metrics.registry import INTERPOLATION_RMSE
from approxbench.results.report.writer import write_report
from approxbench.results.storage.result_set import ResultSet

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "format-1"
NAMES = st.text(min_size=1, max_size=8)
ERROR_LISTS = st.lists(st.floats(0, 1e150), min_size=1, max_size=5)


@given(st.lists(st.tuples(NAMES, NAMES, ERROR_LISTS), min_size=1, max_size=4))
def test_arbitrary_results_round_trip_and_can_be_reported(record, tmp_path_factory, rows):
    directory = tmp_path_factory.mktemp("results")
    cases = [
        record(model, task, interpolation_rmse=errors, interpolation_nrmse=errors)
        for model, task, errors in rows
    ]
    ResultSet({"cpu": "A"}, cases).save(directory)
    loaded = ResultSet.load(directory)
    assert loaded.cases == cases
    write_report(loaded, directory, plots=False)
    lines = (directory / "results.csv").read_text(encoding="utf-8").splitlines()
    assert len(lines) == 1 + sum(len(case.runs) for case in cases)


def test_full_disk_leaves_existing_files_unchanged(record, tmp_path, monkeypatch):
    def iter_writers(error):
        case = record(interpolation_rmse=[error])
        yield lambda: ResultSet({}, [case]).save(tmp_path)
        yield lambda: update_baseline(
            tmp_path / "base.json", {case.id: BaselineEntry.from_case(case, {})}
        )

    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for write in iter_writers(1.0):
        write()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    for write in iter_writers(2.0):
        with pytest.raises(ResultsError, match="cannot write .*No space left"):
            write()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_baseline_content_is_independent_of_update_order(record, tmp_path):
    entries = {
        name: BaselineEntry.from_case(record(name, interpolation_rmse=[1.0]), {}) for name in "ab"
    }
    update_baseline(tmp_path / "batch.json", entries)
    for name in "ba":
        update_baseline(tmp_path / "incremental.json", {name: entries[name]})
    assert (tmp_path / "batch.json").read_bytes() == (tmp_path / "incremental.json").read_bytes()


def test_format_1_files_load_without_data_loss(tmp_path):
    """The stored files represent users' existing data, and must never be regenerated."""
    results = ResultSet.load(FORMAT_1_DIRECTORY)
    baseline = load_baseline(FORMAT_1_DIRECTORY / "baseline.json")
    results.save(tmp_path)
    assert ResultSet.load(tmp_path).cases == results.cases
    for case in results.cases:
        stored = baseline[case.id].errors["interpolation_rmse"][: len(case.runs)]
        assert stored == pytest.approx(
            list(case.get_values_by_seed(INTERPOLATION_RMSE).values()), rel=1e-6
        )
    write_report(results, tmp_path, plots=True)
    assert list(tmp_path.glob("figures/*units*.png"))


@pytest.mark.no_workers
def test_format_2_files_load_and_pass_the_gate(project):
    """The stored files represent users' existing data, and must never be regenerated."""
    shutil.copytree(FORMAT_1_DIRECTORY.with_name("format-2"), project.path, dirs_exist_ok=True)
    Path("spec.toml").rename("stored.approx.toml")
    cache = Path("calls.csv").read_bytes()
    project.run_cli("plan").stdout.fnmatch_lines(["total * 0"])
    project.run_pytest("--approx-baseline=baseline.json", "--approx-out=out").assert_outcomes(
        passed=1
    )
    assert Path("calls.csv").read_bytes() == cache
    stored, current = (ResultSet.load(Path(path)).cases for path in ("results.json", "out"))
    for old, new in zip(stored, current, strict=True):
        assert old.get_values_by_seed(INTERPOLATION_RMSE) == pytest.approx(
            new.get_values_by_seed(INTERPOLATION_RMSE)
        )
    assert project.run_cli("compare", "results.json", "out").ret == 0

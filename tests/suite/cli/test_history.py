import shutil
import subprocess

import pytest

from approxbench.results.gate.baseline import BaselineEntry, update_baseline


@pytest.fixture
def commit(project):
    def run_git(*arguments):
        config = ["-c", "user.name=t", "-c", "user.email=t@example.org"]
        command = ["git", *config, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    run_git("init")

    def commit_all(subject):
        run_git("add", "-A")
        run_git("commit", "-m", subject)
        return run_git("rev-parse", "--short", "HEAD").strip()

    commit_all.run_git = run_git
    return commit_all


def test_small_regressions_show_as_drift_and_a_large_one_is_marked(project, record, commit):
    def write_baseline(name, error, width):
        fields = {"model_settings": {"width": width}}
        errors = [error * (1 + seed / 9) for seed in range(20)]
        case = record(fields=fields, interpolation_rmse=errors)
        update_baseline(project.path / name, {case.id: BaselineEntry.from_case(case, {})})

    write_baseline("old.json", 2, 8)
    commit("First")
    write_baseline("old.json", 1, 9)
    best_commit = commit("Widen | it")
    commit.run_git("mv", "old.json", "base.json")
    commit("Rename")
    for step in range(1, 9):
        write_baseline("base.json", 1.09**step, 9)
        commit(f"Step {step}")
    result = project.run_cli("history", "base.json")
    result.stdout.fnmatch_lines([
        f"| {best_commit} *| Widen \\| it *| width: 8 -> 9 *| * better |*",
        "- Drift: interpolation_rmse has gone to 1.99x since its best commit, "
        f"{best_commit}, which *",
    ])  # fmt: skip
    assert "worse" not in result.stdout.str()
    assert len(list(project.path.glob("approx-report/figures/history-*.png"))) == 1
    write_baseline("base.json", 5, 9)
    project.run_cli("history", "base.json").stdout.fnmatch_lines(["| uncommitted *worse** |*"])

    commit.run_git("clone", "--depth=1", project.path.as_uri(), "shallow")
    project.run_cli("history", "shallow/base.json").stdout.fnmatch_lines(["This clone is shallow*"])


def test_history_reads_format_1_and_results_record_their_commit(project, checkout, commit):
    shutil.copy(checkout / "tests/results/format-1/baseline.json", project.path)
    assert project.run_cli("history", "baseline.json").ret == 2
    project.write_spec(a={})
    first_commit = commit("Record")
    project.run_cli("history", "baseline.json").stdout.fnmatch_lines(
        [f"| {first_commit} *first recorded*"]
    )
    project.run_pytest("--approx-out=out")
    environment = project.read_json("out/results.json")["environment"]
    assert environment["commit"].startswith(first_commit)
    assert environment["time"].endswith("+00:00")


def test_git_configuration_hides_no_commit(project, record, commit):
    for error in (1.0, 2.0):
        case = record(interpolation_rmse=[error] * 5)
        update_baseline(
            project.path / "sub/base.json", {case.id: BaselineEntry.from_case(case, {})}
        )
        commit(f"Error {error}")
    for setting in ("diff.relative=true", "color.ui=always", "log.showRoot=false"):
        commit.run_git("config", *setting.split("="))
    result = project.run_cli("history", "sub/base.json", "--no-plots")
    result.stdout.fnmatch_lines(["*| Error 1.0 *", "*| Error 2.0 *worse*"])


def test_an_error_from_git_is_shown(project, checkout, commit, monkeypatch):
    shutil.copy(checkout / "tests/results/format-1/baseline.json", project.path)
    commit("Record")
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(project.path / "missing"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    project.run_cli("history", "baseline.json").stderr.fnmatch_lines(["*dubious ownership*"])

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

SUBPACKAGES = ("core", "backends", "results", "suite")


def test_wheel_is_complete_and_does_not_shadow_user_packages(checkout, project):
    source, site = project.path / "source", project.path / "site"
    for package in SUBPACKAGES:
        shutil.copytree(
            checkout / package, source / package, ignore=shutil.ignore_patterns("__pycache__")
        )
    for path in filter(os.path.isfile, checkout.iterdir()):
        shutil.copy(path, source)
    source_files = [path for path in source.glob("*/**/*.*") if path.suffix != ".md"]
    expected = {f"approxbench/{path.relative_to(source).as_posix()}" for path in source_files}
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", ".", source]
    subprocess.run(command, check=True, capture_output=True)
    with zipfile.ZipFile(next(project.path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.split("/")[1] in SUBPACKAGES} == expected
        wheel.extractall(site)

    for package in ("results", "backends"):
        project.write_file(f"{package}/__init__.py", "IS_USER_PACKAGE = True")
    project.write_file(
        "script.py",
        f"""
        import sys
        sys.path.insert(1, {str(site)!r})
        import approxbench, backends, results
        assert approxbench.__file__.startswith({str(site)!r})
        assert results.IS_USER_PACKAGE and backends.IS_USER_PACKAGE
        print(approxbench.run("line", "poly"))  # with no `if __name__ == "__main__"`
        """,
    )
    result = project.pytester.run(sys.executable, "script.py")
    result.stdout.fnmatch_lines(["poly * sklearn * >10 *"])
    assert "5/5" in result.stderr.str()


def test_every_export_can_be_imported():
    import approxbench

    names = [getattr(approxbench, name).__name__ for name in approxbench.__all__]
    assert names == approxbench.__all__


def test_report_command_renders_saved_results_without_refitting(project):
    project.write_spec(a={})
    project.write_file("test_unrelated.py", "raise SystemExit('the command must not collect this')")
    result = project.run_cli("run", "--seeds", "2", "--no-plots", "-k", "ramp", cold_start=True)
    result.assert_outcomes(passed=1, warnings=0)
    assert len(project.pop_fit_log()) == 2
    assert not (project.path / "approx-report/report.html").exists()
    assert project.run_cli("report", cold_start=True).ret == 0
    assert (project.path / "approx-report/report.html").exists()
    assert project.pop_fit_log() == []


def test_run_shows_pytest_benchmark_tables_only_on_request(project):
    project.write_spec(a={})
    assert "Name (time" not in project.run_cli("run", "--no-plots").stdout.str()
    project.run_cli("run", "--no-plots", "--benchmark-autosave")
    project.run_cli("run", "--no-plots", "--benchmark-compare").stdout.fnmatch_lines(["*(NOW)*"])


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["list"]])
def test_help_and_list_do_not_import_numpy_pytest_or_pydantic(project, arguments):
    result = project.pytester.run(sys.executable, "-Ximporttime", "-m", "approxbench", *arguments)
    assert result.ret == 0
    assert not {"numpy", "pytest", "pydantic"} & {line.split()[-1] for line in result.errlines}


def test_list_shows_builtin_specs_tasks_models_and_metrics(project):
    project.run_cli("list").stdout.fnmatch_lines(
        ["tour *", "runge *(ours)*rational*", "tanh-lm *", "horizon *"]
    )
    project.run_cli("list", "kinds").stdout.fnmatch_lines(["mlp * learning_rate * 0.01"])


def test_cli_runs_in_a_clone_without_the_dev_extra(project, checkout, monkeypatch):
    project.write_file("hypothesis.py", "raise ImportError('not installed')")
    monkeypatch.setenv("PYTHONPATH", str(project.path))
    monkeypatch.chdir(checkout)
    result = project.run_cli("run", "tour", "--collect-only", "-pno:cacheprovider", cold_start=True)
    result.stdout.fnmatch_lines(["*28 tests collected*"])


def test_broken_pipe_prints_no_traceback():
    command = [sys.executable, "-m", "approxbench", "list"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_plan_reports_searches_and_interval_refits(project):
    project.write_spec(tail='interval = 0.9\n[use]\nmodels = ["auto", "poly"]')
    project.run_cli("plan").stdout.fnmatch_lines(["In 1 case* a search *", "In 2 case* refits*"])

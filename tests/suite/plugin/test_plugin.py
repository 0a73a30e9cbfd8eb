import signal
import statistics
import sys
from xml.etree import ElementTree

import psutil
import pytest

requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


@pytest.mark.needs("torch", "keras")
def test_a_spec_on_three_frameworks_is_recorded_in_every_output_format(project):
    network = '[model.net]\nkind = "mlp"\nhidden = [4]\nsteps = 60\n'
    project.write_spec(head="seeds = 3\n", tail=network)
    result = project.run_pytest(
        "--approx-out=out", "--benchmark-json=bench.json", "--junitxml=junit.xml",
        "--benchmark-group-by=param:backend", "--benchmark-cprofile=tottime", "-s",
        "--approx-workers=2", cold_start=True,
    )  # fmt: skip
    result.assert_outcomes(passed=3, warnings=0)
    assert result.errlines == [] or "Wrote benchmark data" in result.stderr.str()
    assert "tensorflow" not in result.stderr.str().lower()
    result.stdout.fnmatch_lines(["ramp: f(x) = 2*x + 1", "net * keras * 13 *"])

    cases = project.read_cases()
    for benchmark in project.read_json("bench.json")["benchmarks"]:
        runs = cases[benchmark["name"]]["runs"]
        assert benchmark["group"] == "ramp"
        assert benchmark["stats"]["data"] == [run["fit_seconds"] for run in runs]
        for key in ("interpolation_rmse", "extrapolation_rmse", "horizon"):
            assert benchmark["extra_info"][key] == statistics.median(run[key] for run in runs)
    expected, *other_errors = (sum(errors, ()) for errors in project.read_rmses().values())
    assert all(errors == pytest.approx(expected, abs=1e-9) for errors in other_errors)
    assert "torch" in project.read_json("out/results.json")["environment"]["versions"]
    assert len((project.path / "out/results.csv").read_text().splitlines()) == 10
    assert len(ElementTree.parse("junit.xml").findall(".//testcase")) == 3


def test_an_unused_plugin_imports_no_heavy_dependency(project):
    project.write_file(
        "test_other.py",
        """
        import sys
        def test_imports():
            assert "approxbench.suite.plugin" in sys.modules
            assert not {"numpy", "pydantic", "sklearn", "torch", "keras"} & set(sys.modules)
        """,
    )
    project.run_pytest(cold_start=True).assert_outcomes(passed=1)
    assert not list(project.path.glob("**/results.json"))


def test_errors_do_not_depend_on_workers_or_on_other_cases(project):
    project.write_spec(a={}, b={"offset": 1})
    project.run_pytest("--approx-out=out", "--approx-workers=2").assert_outcomes(passed=2)
    result = project.run_pytest("--approx-out=alone", "--approx-workers=0", "-k", "b/")
    result.assert_outcomes(passed=1)
    assert project.read_rmses("alone") == {"ramp/b/python": project.read_rmses()["ramp/b/python"]}


def test_a_crash_timeout_divergence_or_exception_fails_that_case_alone(project):
    project.write_spec(a="crash", b="stall", c="explode", d="stumble", e={})
    result = project.run_pytest("--approx-out=out", "--approx-timeout=1")
    result.assert_outcomes(failed=4, passed=1, warnings=0)
    statuses = [case["status"] for case in project.read_cases().values()]
    assert statuses == ["error", "timeout", "diverged", "error", "ok"]
    result.stdout.fnmatch_lines(['*quick.py", line *, in stumble', "KeyError: 'my own mistake'"])
    assert project.read_cases()["ramp/a/python"]["reason"].startswith(
        "seed 2: the worker process crashed"
    )
    assert "job.py" not in project.read_cases()["ramp/d/python"]["reason"]


def test_cases_that_pytest_does_not_run_are_not_fitted(project):
    project.write_spec(
        head="seeds = 1\n", a="stumble", b={"offset": 1}, c={"offset": 2}, d={"offset": 3}
    )
    project.write_file(
        "conftest.py",
        """
        import pytest
        def pytest_itemcollected(item):
            if "/d/" in item.name:
                item.add_marker(pytest.mark.skip)
        @pytest.fixture(scope="module", autouse=True)
        def module_fixture(): ...
        """,
    )
    for option in ("--collect-only", "--benchmark-skip", "-x"):
        project.run_pytest(option)
        assert project.pop_fit_log() == []
    project.run_pytest("--lf").assert_outcomes(failed=1)
    project.run_pytest("-k", "not c/").assert_outcomes(failed=1, passed=1, skipped=1)
    assert [offset for _, _, offset in project.pop_fit_log()] == [1]


def test_a_missing_framework_is_a_skip_that_names_the_install_command(project):
    project.write_spec(head='backends = ["torch"]\n')
    project.write_file("conftest.py", "import sys; sys.modules['torch'] = None")
    result = project.run_pytest("-rs")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["SKIPPED*torch is not installed: pip install torch*"])


def test_bad_input_stops_the_run_with_one_message_before_any_fit(project):
    project.write_spec(good={})
    project.write_file("b.approx.toml", '[task.ramp]\ntarget = "x"\ntrain = [0, 5]')
    result = project.run_pytest()
    assert result.ret == pytest.ExitCode.INTERRUPTED
    result.stdout.fnmatch_lines(["b.approx.toml: task.ramp: a different task * in a.approx.toml*"])
    assert "Traceback" not in result.stdout.str()
    assert project.pop_fit_log() == []


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--approx=tuor", "*did you mean 'tour'?"),
        ("--approx-seeds=0", "*--approx-seeds: should be greater*"),
        ("--approx-update", "*--approx-update: needs --approx-baseline"),
    ],
)
def test_a_bad_option_is_a_usage_error(project, option, message):
    result = project.run_pytest(option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])


def test_builtin_node_ids_do_not_depend_on_the_installation_directory(project):
    result = project.run_pytest("--approx=tour", "--collect-only", "-q")
    assert "tour.approx.toml::quartic/poly/sklearn" in result.outlines


def test_two_specs_can_import_different_modules_with_the_same_name(project):
    for offset in (0, 5):
        project.write_file(f"in{offset}/mine.py", f"f = lambda x, y, seed: lambda z: z + {offset}")
        project.write_file(
            f"in{offset}/s.approx.toml",
            f'[task.t]\ntarget = "x"\ntrain = [0, 1]\n[model.m{offset}]\nkind = "custom"\n'
            'train = "mine:f"',
        )
    project.run_pytest("--approx-out=out", "--approx-workers=1").assert_outcomes(passed=2)
    assert [errors[0][0] for errors in project.read_rmses().values()] == pytest.approx([0, 5])


@requires_posix
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_no_worker_outlives_pytest(project, signal_name):
    project.write_spec(slow={"pause": 600})
    # A shell's background jobs, which these tests may be, inherit an ignored SIGINT.
    project.write_file("conftest.py", "from signal import *; signal(SIGINT, default_int_handler)")
    process = project.start_pytest()
    project.wait_until((project.path / "fits.log").exists)
    children = process.children(recursive=True)
    process.send_signal(getattr(signal, signal_name))
    output, _ = process.communicate(timeout=60)

    def is_running(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert children
    project.wait_until(lambda: not any(map(is_running, children)))
    assert "Traceback" not in output


def test_fixture_cases_appear_in_tables_results_and_benchmarks(project):
    project.write_file(
        "sub/test_mine.py",
        """
        import pytest
        from sklearn.base import BaseEstimator
        from approxbench import Custom, Task

        class Constant(BaseEstimator):
            def __init__(self, level=0): self.level = level
            def fit(self, x, y): return self
            def predict(self, x): return 0 * x + self.level

        TASK = Task(name="flat", target=lambda x: 0 * x, train=(0, 1))

        @pytest.mark.benchmark(group="mine")
        @pytest.mark.parametrize("level", [1, 2])
        def test_level(approx_fit, level):
            assert approx_fit(TASK, Constant(level), seeds=2).interpolation_rmse == level
            assert approx_fit(TASK, Constant(9), seeds=2).interpolation_rmse == 9
            closure = Custom(backend="sklearn", train=lambda x, y, seed: lambda z: 0 * z - level)
            assert approx_fit(TASK, closure, name="closure").train_rmse == level
        """,
    )
    project.write_file("pytest.ini", "[pytest]\naddopts = --import-mode=importlib")
    result = project.run_pytest("--approx-out=out", "--benchmark-json=bench.json")
    result.assert_outcomes(passed=2)
    cases = project.read_cases()
    assert len(cases) == 6
    result.stdout.fnmatch_lines(["Constant (test_level[[]1]) *", "Constant (test_level[[]2]) *"])
    first, second = project.read_json("bench.json")["benchmarks"]
    runs = cases["sub/test_mine.py::test_level[1]::flat/Constant/sklearn"]["runs"]
    assert first["stats"]["data"] == [run["fit_seconds"] for run in runs]
    assert (second["group"], second["extra_info"]["interpolation_rmse"]) == ("mine", 2)


def test_a_fit_inherits_its_tests_environment_directory_and_simulator_state(project):
    project.write_file(
        "test_state.py",
        """
        import os
        from dataclasses import dataclass
        from pathlib import Path
        import numpy as np
        import pytest
        from approxbench import Custom, Task

        @dataclass
        class Simulator:
            levels: np.ndarray
            def __call__(self, x): return 0 * x + self.levels.sum()

        SIMULATOR = Simulator(np.zeros(2))

        def train_model(x, y, seed):
            assert os.environ["OMP_NUM_THREADS"] == "1"
            level = int(os.environ.get("TENS", 0)) * 10 + int(Path("units").read_text())
            return lambda z: 0 * z - level

        @pytest.mark.parametrize("k", [1, 2, 0])
        def test_state(approx_fit, monkeypatch, tmp_path, k):
            monkeypatch.chdir(tmp_path)
            Path("units").write_text(str(k))
            if k:
                monkeypatch.setenv("TENS", str(k))
            SIMULATOR.levels = np.full(2, 50 * k)
            task = Task(target=SIMULATOR, train=(0, 1))
            assert approx_fit(task, Custom(train=train_model), seeds=2).train_rmse == 111 * k
        """,
    )
    project.run_pytest().assert_outcomes(passed=3)


def test_a_builtin_spec_ignores_conftest_files_in_the_working_directory(project):
    project.write_file("conftest.py", "import missing_module")
    project.write_file("tests/conftest.py", "import missing_module")
    assert project.run_cli("run", "tour", "-k", "square/poly", "--no-plots", "--seeds=1").ret == 0
    project.write_spec(line={})
    assert project.run_cli("run", "--no-plots").ret != 0

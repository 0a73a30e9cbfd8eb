"""End-to-end checks that a gated run does not pass when it should fail."""

import pytest

pytestmark = pytest.mark.no_workers

BASELINE_OPTION = "--approx-baseline=base.json"
FIVE_SEED_GATE = "[[gate]]\nseeds = 5\n"
FAILED = pytest.ExitCode.TESTS_FAILED


def record_baseline(project):
    result = project.run_pytest(BASELINE_OPTION, "--approx-update")
    assert result.ret == 0
    return result


def test_seeds_beyond_the_default_five_are_fitted_checked_and_saved(project):
    project.write_spec(a="patchy", tail="[[gate]]\nat_most = { extrapolation_rmse = 1 }")
    record_baseline(project)
    project.write_file("fault", "{'i': 40, 'seeds': range(5, 20)}")
    project.run_pytest(BASELINE_OPTION, "--approx-out=out").stdout.fnmatch_lines(
        ["*rmse got worse*"]
    )
    assert project.run_cli("compare", "base.json", "out").ret == 1
    project.write_file("fault", "{'o': 'nan', 'seeds': range(12, 20)}")
    project.run_pytest(BASELINE_OPTION).stdout.fnmatch_lines(
        ["*extrapolation_rmse got worse*", "*not finite on 8 of 20 seeds, and must be at most 1"]
    )


def test_gate_seeds_set_the_fit_count_and_update_reports_changes(project):
    project.write_spec(a={}, tail="[[gate]]\nseeds = 7")
    record_baseline(project)
    project.run_pytest(BASELINE_OPTION).assert_outcomes(passed=1)
    assert len(project.pop_fit_log()) == 14
    project.write_spec(a={"offset": 40}, tail="[[gate]]\nseeds = 7")
    record_baseline(project).stdout.fnmatch_lines(
        ["ramp/a/python * interpolation_rmse * worse * 0.0* 40 *"]
    )


def test_horizon_regression_fails_without_extrapolate(project):
    project.write_spec(
        task='[task.t]\ntarget = "x"\ntrain = [0, 1]\n', a="patchy", tail=FIVE_SEED_GATE
    )
    record_baseline(project)
    project.write_file("fault", "{'o': 9}")
    project.run_pytest(BASELINE_OPTION).stdout.fnmatch_lines(
        ["t/a/python: horizon got worse: >10 -> *"]
    )


@pytest.mark.parametrize("fault", ["work", "sleep"])
def test_measured_slowdown_fails(project, fault):
    """The injected delay is 100 times the fit time, measured by the clock that the gate uses."""
    project.write_spec(a="patchy", tail=FIVE_SEED_GATE)
    record_baseline(project)
    project.write_file("fault", str({fault: 0.2}))
    result = project.run_pytest(BASELINE_OPTION)
    is_measured = fault == "work" or (project.path / "/proc/self/schedstat").exists()
    result.stdout.fnmatch_lines(["*fit_seconds got worse*" if is_measured else "*Waiting was not*"])


def test_a_cache_cannot_hide_a_slower_fit(project):
    project.write_file(
        "test_it.py",
        """
        import time
        from pathlib import Path
        from approxbench import Custom, Gate
        def train(x, y, seed):
            cache, end = Path(f"cached-{seed}"), time.process_time() + 0.1
            while Path("slow").exists() and not cache.exists() and time.process_time() < end:
                pass
            Path("slow").exists() and cache.touch()
            return lambda z: z
        def test_it(approx_fit):
            result = approx_fit("line", Custom(train=train), seeds=2, gate=Gate(seeds=5))
            assert len(result.runs) == 2
        """,
    )
    record_baseline(project)
    project.write_file("slow", "")
    project.run_pytest(BASELINE_OPTION).stdout.fnmatch_lines(["*fit_seconds got worse*"])


@pytest.fixture
def two_spec_project(project):
    project.write_spec(a={}, tail=FIVE_SEED_GATE)
    project.write_spec(name="sub/b", b={}, c={}, tail=FIVE_SEED_GATE)
    record_baseline(project)
    return project


@pytest.mark.parametrize("options", [[], ["-n", "2"]], ids=str)
def test_a_spec_that_is_no_longer_collected_fails_until_it_is_pruned(two_spec_project, options):
    (two_spec_project.path / "sub/b.approx.toml").rename(two_spec_project.path / "sub/b.toml")
    result = two_spec_project.run_pytest(BASELINE_OPTION, "--approx-out=out", *options)
    assert result.ret == FAILED
    result.stdout.fnmatch_lines(["ERROR: ramp/b/python: * sub/b.approx.toml is gone", "*-prune"])
    assert two_spec_project.run_cli("compare", "base.json", "out").ret == 1
    assert two_spec_project.run_pytest(BASELINE_OPTION, "--approx-prune", *options).ret == 0
    assert list(two_spec_project.read_json("base.json")["baseline"]) == ["ramp/a/python"]


def test_deselected_cases_are_not_pruned(two_spec_project):
    for selection in (["a.approx.toml"], ["-k", "c/"], ["sub/b.approx.toml::ramp/b/python"]):
        result = two_spec_project.run_pytest(
            BASELINE_OPTION, "--approx-prune", "--approx-out=out", *selection
        )
        assert result.ret == 0
        assert two_spec_project.run_cli("compare", "base.json", "out").ret == 0
    assert len(two_spec_project.read_json("base.json")["baseline"]) == 3


def test_a_test_that_drops_a_fit_or_is_renamed_fails(project):
    source = """
        from approxbench import Custom, Gate
        def test_NAME(approx_fit):
            for name in MODELS:
                model = Custom(name=name, train=lambda x, y, seed: lambda z: z)
                approx_fit("line", model, gate=Gate(seeds=5))
        """
    project.write_file("test_it.py", source.replace("MODELS", "'ab'"))
    record_baseline(project)
    project.write_file("test_it.py", source.replace("MODELS", "'a'"))
    project.run_pytest(BASELINE_OPTION).stdout.fnmatch_lines(
        ["ERROR: *line/b/python: * no longer has this case"]
    )
    project.write_file("test_it.py", source.replace("MODELS", "'ab'").replace("NAME", "other"))
    record_baseline(project).stdout.fnmatch_lines(["Kept 2 entries *"])
    assert project.run_pytest(BASELINE_OPTION).ret == FAILED


def test_last_failed_handles_bracketed_ids_and_reports_no_missing_entry(two_spec_project):
    two_spec_project.write_spec(name="sub/b", b={}, c={}, **{'"m[1]"': {}}, tail=FIVE_SEED_GATE)
    record_baseline(two_spec_project)
    two_spec_project.write_spec(
        name="sub/b", b={"offset": 9}, c={}, **{'"m[1]"': {"offset": 9}}, tail=FIVE_SEED_GATE
    )
    two_spec_project.run_pytest(BASELINE_OPTION).assert_outcomes(failed=2, passed=2)
    two_spec_project.write_spec(
        name="sub/b", b={}, c={}, **{'"m[1]"': {"offset": 9}}, tail=FIVE_SEED_GATE
    )
    result = two_spec_project.run_pytest(BASELINE_OPTION, "--lf")
    result.assert_outcomes(failed=1, passed=1)
    assert "ramp/c/python" not in result.stdout.str()


def test_skipping_does_not_hide_a_limit_violation(project):
    limit = '[[gate]]\nmodel = "a"\nat_most = { train_rmse = 1 }'
    project.write_spec(a={"offset": 9}, b={}, tail=limit)
    project.write_file(
        "test_it.py",
        """
        from approxbench import Gate
        def test_limited(approx_fit): approx_fit("runge", "knn", gate=Gate(at_least={"horizon": 9}))
        def test_unlimited(approx_fit): approx_fit("runge", "knn")
        """,
    )
    project.run_pytest("--benchmark-skip").assert_outcomes(failed=2, skipped=2)
    project.run_pytest("--benchmark-only").assert_outcomes(failed=2, passed=2)
    project.write_file("conftest.py", "def pytest_itemcollected(item): item.add_marker('skip')")
    assert project.run_pytest().ret == FAILED


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("z.approx.toml", "[task", []),
        ("conftest.py", "import missing_module", []),
        ("base.json", "{", []),
        ("fault", "{'i': 9}", ["-x", "-n", "2"]),
        ("0_test.py", "def test_first(): assert False", ["-x"]),
    ],
)
def test_aborted_run_invalidates_the_previous_pass(project, name, text, options):
    project.write_spec(a="patchy", b="patchy", tail=FIVE_SEED_GATE)
    record_baseline(project)
    project.write_file("backup.json", (project.path / "base.json").read_text())
    assert project.run_pytest(BASELINE_OPTION, "--approx-out=out").ret == 0
    summary_path = project.path / "out/gate.md"
    before = project.read_rmses()
    assert "gate: passed" in summary_path.read_text("utf-8")
    project.write_file(name, text)
    assert project.run_pytest(BASELINE_OPTION, "--approx-out=out", *options).ret != 0
    assert not summary_path.exists() or "passed" not in summary_path.read_text("utf-8")
    project.run_cli("compare", "backup.json", "out").stderr.fnmatch_lines(["*are outdated*"])
    assert project.read_rmses() == before

import json
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.no_workers

BASELINE_OPTION = "--approx-baseline=base.json"


@pytest.fixture
def gated_project(project):
    project.write_spec(a={"offset": 1}, b={"offset": 1, "pause": 0})
    project.run_pytest(BASELINE_OPTION, "--approx-update").assert_outcomes(passed=2)
    project.pop_fit_log()
    return project


def patch_baseline(project, mutate):
    content = project.read_json("base.json")
    mutate(content)
    (project.path / "base.json").write_text(json.dumps(content))


@pytest.mark.parametrize("options", [[], ["-n", "2"], ["--approx-seeds=1"]], ids=str)
def test_regression_is_a_test_failure_with_details(gated_project, monkeypatch, options):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(gated_project.path / "summary.md"))
    gated_project.write_spec(a={"offset": 1.15}, b={"offset": 1, "pause": 0})
    result = gated_project.run_pytest(BASELINE_OPTION, "--junitxml=junit.xml", *options)
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines([
        "ramp/a/python: interpolation_rmse got worse: * -> *, ratio 1.15x (* to *) over 20 seeds",
        "Differs from the baseline: params.offset: 1 -> 1.15",
        "To accept the change: pytest --approx-baseline=base.json * --approx-update",
        "ramp: f(x) = 2*x + 1",
    ])  # fmt: skip
    assert len(ElementTree.parse("junit.xml").findall(".//failure")) == 1
    fitted_seeds = sorted(seed for _, seed, offset in gated_project.pop_fit_log() if offset == 1)
    assert fitted_seeds == list(range(20))
    summary = (gated_project.path / "summary.md").read_text()
    assert "**worse**" in summary
    assert "| unchanged" in summary


def test_an_update_keeps_other_entries_and_other_cpus_and_records_no_failure(gated_project):
    def move_to_another_cpu(content):
        for entry in content["baseline"].values():
            entry["times"] = {"CI's": next(iter(entry["times"].values()))}

    patch_baseline(gated_project, move_to_another_cpu)
    before = gated_project.read_json("base.json")["baseline"]
    gated_project.write_spec(a={"offset": 2}, b={"offset": 2}, c="stumble")
    gated_project.run_pytest(BASELINE_OPTION, "--approx-update", "-k", "not b/", "-n", "2")
    after = gated_project.read_json("base.json")["baseline"]
    assert list(after) == ["ramp/a/python", "ramp/b/python"]
    assert after["ramp/b/python"] == before["ramp/b/python"]
    assert after["ramp/a/python"]["errors"]["interpolation_rmse"] == pytest.approx(
        [2] * 20, rel=0.05
    )
    assert len(after["ramp/a/python"]["times"]) == 2
    assert after["ramp/a/python"]["times"]["CI's"] == before["ramp/a/python"]["times"]["CI's"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "*base.json does not exist; to create it: * --approx-update"),
        ("{\n<<<<<<< HEAD\n", "*conflict markers; keep either side*: * --approx-update"),
        ("{", "*base.json is corrupt*"),
        ('{"format": 1, "baseline": {"a": {}}}', "*base.json is corrupt: baseline.a.*"),
        ('{"format": 3}', "*newer format 3*"),
    ],
)
def test_invalid_baseline_is_rejected_and_not_modified(project, content, message):
    project.write_spec(a={})
    if content:
        project.write_file("base.json", content)
    result = project.run_pytest(
        BASELINE_OPTION, *(["--approx-update"] if content == '{"format": 3}' else [])
    )
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])
    assert not content or (project.path / "base.json").read_text() == content


def test_gate_fails_for_new_removed_changed_and_skipped_cases(gated_project):
    gated_project.write_spec(a={"offset": 1}, new={})
    result = gated_project.run_pytest(BASELINE_OPTION)
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines([
        "ramp/new/python: has no entry in the baseline",
        "ERROR: ramp/b/python: was in the baseline, but a.approx.toml no longer has this case",
    ])  # fmt: skip

    gated_project.write_spec(task='[task.ramp]\ntarget = "x"\ntrain = [0, 1]\n', a={"offset": 1})
    gated_project.run_pytest(BASELINE_OPTION).stdout.fnmatch_lines(
        ["*definition changed*noise: 0.1 -> 0.0*"]
    )

    gated_project.write_spec(a={"offset": 1}, b="explode")
    gated_project.write_file(
        "conftest.py",
        "import pytest\ndef pytest_itemcollected(item):\n"
        "    if '/a/' in item.name: item.add_marker(pytest.mark.skip)",
    )
    result = gated_project.run_pytest(BASELINE_OPTION, "--approx-out=out")
    compare_result = gated_project.run_cli("compare", "base.json", "out")
    compare_result.stdout.fnmatch_lines(["- ramp/a/python: * skipped before the fit"])
    assert result.parseoutcomes().keys() == {"failed", "errors"}
    result.stdout.fnmatch_lines(["*a/python: was in the baseline, but its test is now skipped"])
    result.stdout.fnmatch_lines(
        ["*b/python: was in the baseline, but now has the status diverged*"]
    )

    gated_project.write_file("test_other.py", "def test_other(): assert True")
    result = gated_project.run_pytest(BASELINE_OPTION, "test_other.py")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["ERROR: nothing was compared*"])


def test_skipped_directory_or_too_few_baseline_seeds_fails(gated_project):
    gated_project.write_spec(a={"offset": 1})
    gated_project.write_spec(name="sub/b", b={"offset": 1})
    gated_project.write_file("sub/quick.py", "")
    gated_project.write_file(
        "sub/conftest.py", "import pytest; pytest.importorskip('missing_module')"
    )
    result = gated_project.run_pytest(BASELINE_OPTION, "--approx-out=out")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["ERROR: ramp/b/python: * directory is skipped"])
    gated_project.run_pytest("--approx-out=few")
    result = gated_project.run_pytest("--approx-baseline=few/results.json")
    result.stdout.fnmatch_lines(["ramp/a/python: * has 5 seed(s) for it, and its gate needs 20"])


def test_gate_tables_set_limits_and_tolerances(gated_project):
    tolerances = '[[gate]]\nmodel = "a"\n'
    tolerances += "tolerance = { interpolation_rmse = 1, extrapolation_rmse = false }"
    gated_project.write_spec(a={"offset": 1.5}, b={"offset": 1, "pause": 0}, tail=tolerances)
    gated_project.run_pytest(BASELINE_OPTION).assert_outcomes(passed=2)

    limits = """
        [[gate]]
        at_most = { interpolation_rmse = 0.5 }
        [[gate]]
        model = "c"
        at_least = { extrapolation_rmse = 0 }
        """
    task = '[task.t]\ntarget = "x"\ntrain = [0, 1]\n'
    gated_project.write_spec(task=task, a={}, b={"offset": 1}, c={}, tail=limits)
    result = gated_project.run_pytest()
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines([
        "t/b/python: interpolation_rmse is 1, and must be at most 0.5",
        "t/c/python: extrapolation_rmse has a limit, but is null*",
    ])  # fmt: skip


def test_missing_cpu_timings_are_reported_and_can_be_required(gated_project):
    def clear_timings(content):
        for entry in content["baseline"].values():
            entry["times"] = {}

    patch_baseline(gated_project, clear_timings)
    gated_project.write_spec(a={"offset": 1, "pause": 0.03})
    result = gated_project.run_pytest(BASELINE_OPTION)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["- Time was not compared for 1 case(s): * no times for this CPU*"])
    gated_project.run_pytest(BASELINE_OPTION, "--approx-require-time").assert_outcomes(failed=1)


def test_fixture_and_table_cases_are_gated_from_any_directory(project, monkeypatch):
    source = """
        from pathlib import Path
        from approxbench import Custom, Task
        DATA = Path(__file__).parent / "d.csv"
        TASK = Task(data=DATA, target="y", train={"x": (0, 9)}, holdout=0)
        def test_a(approx_fit):
            approx_fit(TASK, Custom(train=lambda x, y, seed: lambda z: z + OFFSET))
        def test_b(approx_fit):
            assert approx_fit(TASK, Custom(train=lambda x, y, seed: lambda z: z)).train_rmse > 1
        """
    project.write_file("pyproject.toml", "")
    project.write_file("sub/d.csv", "x,y\n1,1\n2,2\n3,3\n")
    project.write_file("sub/test_it.py", source.replace("OFFSET", "1"))
    project.run_pytest(BASELINE_OPTION, "--approx-update").assert_outcomes(passed=1, failed=1)
    assert list(project.read_json("base.json")["baseline"]) == [
        "sub/test_it.py::test_a::d/lambda/python"
    ]
    project.write_file("sub/test_it.py", source.replace("OFFSET", "2.0"))
    monkeypatch.chdir("sub")
    result = project.run_pytest("--approx-baseline=../base.json", "--rootdir=.", "-k", "test_a")
    result.stdout.fnmatch_lines(["*train_rmse got worse: 1 -> 2*"])


def test_compare_applies_the_gate_to_saved_files(gated_project):
    gated_project.run_pytest("--approx-out=same")
    gated_project.write_spec(a={"offset": 2}, b={"offset": 1})
    gated_project.run_pytest("--approx-out=worse")
    assert gated_project.run_cli("compare", "base.json", "same").ret == 0
    result = gated_project.run_cli("compare", "same/results.json", "worse")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["| ramp/a/python | interpolation_rmse | **worse** *"])

    noisy = gated_project.read_json("same/results.json")
    for run, factor in zip(noisy["cases"][0]["runs"], (9, 0.9, 1.2, 0.8, 1.1), strict=True):
        run["interpolation_rmse"] *= factor
    gated_project.write_file("noisy.json", json.dumps(noisy))
    assert gated_project.run_cli("compare", "same", "noisy.json").ret == 3
    assert gated_project.run_cli("compare", "same", "missing").ret == 2
    gated_project.run_cli("compare", "same", "base.json").stderr.fnmatch_lines(
        ["* is a baseline; *"]
    )


def test_limit_that_matches_only_skipped_cases_fails(project):
    tail = """
        [model.lm]
        kind = "mlp"
        optimizer = "lm"
        backends = ["sklearn"]
        [[gate]]
        at_most = { train_rmse = 1 }
        """
    project.write_spec(a={}, tail=tail)
    project.run_pytest().assert_outcomes(passed=1, skipped=1)
    project.write_spec(a={}, tail=tail + '[[gate]]\nmodel = "lm"\nat_most = { train_rmse = 1 }')
    result = project.run_pytest()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["ramp/lm/sklearn: has a limit, but every case * is skipped*"])


def test_cases_in_subtests_are_all_recorded_and_gated(project):
    source = """
        import pytest
        from approxbench import Custom, Task
        def test_it(approx_fit, subtests):
            for name, offset in OFFSETS.items():
                with subtests.test(name):
                    offset or pytest.skip()
                    model = Custom(name=name, train=lambda x, y, seed: lambda z: z + offset)
                    approx_fit(Task(name="t", target="x", train=(0, 1)), model)
        """

    def run_subtests(offset, *arguments):
        project.write_file("test_it.py", source.replace("OFFSETS", str({"a": offset, "b": 1})))
        return project.run_pytest(*arguments)

    run_subtests(1, "--approx-out=out")
    assert len(project.read_cases()) == 2
    run_subtests(1, BASELINE_OPTION, "--approx-update")
    for offset, problem in ((2.0, "| interpolation_rmse | **worse**"), (0, "is now skipped")):
        result = run_subtests(offset, BASELINE_OPTION, "--approx-out=out")
        assert result.ret == pytest.ExitCode.TESTS_FAILED
        assert problem in (project.path / "out/gate.md").read_text(encoding="utf-8")


def test_replaced_estimator_failure_suggests_the_name_parameter(project):
    def write_test(model, name):
        project.write_file("test_it.py", f"""
            from approxbench import Polynomial
            def test_it(approx_fit):
                approx_fit("quintic", {model}, seeds=2, name={name!r})
        """)  # fmt: skip

    write_test("Polynomial(degree=5)", "good")
    project.run_pytest(BASELINE_OPTION, "--approx-update")
    write_test("Polynomial(degree=1)", None)
    project.run_pytest(BASELINE_OPTION).stdout.fnmatch_lines(
        ["*has *quintic/good/sklearn* there. *name=."]
    )
    write_test("Polynomial(degree=1)", "good")
    project.run_pytest(BASELINE_OPTION).stdout.fnmatch_lines(["*interpolation_rmse got worse*"])

"""Adding a model kind, a metric or a backend takes one module and one registration."""

import os
import shutil
import sys

import pytest

from approxbench import Custom, Task, run
from approxbench.backends.registry import BACKENDS, Backend

BASELINE_OPTION = "--approx-baseline=base.json"
KIND_SOURCE = """
from approxbench import Model

class Shrunk(Model):
    alpha: float = 0.001

    def build_estimator(self, samples, inputs):
        from sklearn.linear_model import Ridge
        return Ridge(self.alpha)
"""
METRIC_SOURCE = """
from approxbench.results.metrics.registry import register_metric
from approxbench.results.metrics.metric import Metric

def compute_mean_error(evaluation):
    return evaluation.inside.absolute_errors.mean()

register_metric(Metric(
    "mae", "mean error", "target", "in range", compute_mean_error, tolerance=0.1, table_group="main"
))
"""


def test_user_defined_kind_is_reported_stored_and_gated(project):
    project.write_file("specs/toy.py", KIND_SOURCE)
    model = '[[gate]]\nseeds = 5\n[model.m]\nkind = "toy:Shrunk"\n'
    project.write_spec(name="specs/a", tail=model)
    project.run_pytest(BASELINE_OPTION, "--approx-update", "--approx-out=out").assert_outcomes(
        passed=1
    )
    assert project.read_cases()["ramp/m/sklearn"]["model_settings"] == {
        "kind": "shrunk",
        "alpha": 0.001,
    }
    project.write_spec(name="specs/a", tail=model + "alpha = 50")
    project.run_pytest(BASELINE_OPTION).stdout.fnmatch_lines(
        ["*got worse*", "*alpha: 0.001 -> 50.0", "m  *"]
    )


def test_kind_defined_in_a_script_runs_in_workers(project):
    script = 'from approxbench import run\nprint(run("line", [Shrunk(), Shrunk(alpha=2)], seeds=1))'
    project.write_file("script.py", KIND_SOURCE + script)
    result = project.pytester.run(sys.executable, "script.py")
    result.stdout.fnmatch_lines(["shrunk(alpha=2.0) * sklearn * 2 *"])


def test_registered_metric_is_reported_stored_and_gated(project):
    project.write_file("conftest.py", METRIC_SOURCE)
    options = (BASELINE_OPTION, "--approx-workers=0", "--approx-out=out")
    project.write_spec(a={"offset": 1})
    project.run_pytest(*options, "--approx-update").stdout.fnmatch_lines(["model * mean error"])
    assert project.read_cases()["ramp/a/python"]["runs"][0]["mae"] == pytest.approx(1, abs=0.05)
    assert ",mae," in (project.path / "out/results.csv").read_text()
    project.write_spec(a={"offset": 2}, tail="[[gate]]\nat_most = { mae = 1.5 }")
    project.run_pytest(*options).stdout.fnmatch_lines(["*mae got worse*", "*mae is 2*at most 1.5"])


def test_constructing_models_imports_no_framework(project):
    code = "import sys, approxbench as a; a.Svr(), a.Mlp(), a.Task; print(*sys.modules, sep='\\n')"
    module_names = project.pytester.run(sys.executable, "-c", code).outlines
    assert "numpy" in module_names
    assert not {"sklearn", "torch", "keras", "pandas"} & set(module_names)


PACKAGE_METADATA = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "shrinkage"
version = "1"
entry-points."approxbench.kinds" = { shrunk = "shrinkage:Shrunk", broken = "shrinkage:Missing" }
"""
PID_LOGGING_SOURCE = """
    def fit(self, request):
        import os
        with open(os.environ["PROCESS_LOG"], "a") as log:
            print(os.getpid(), file=log)
        return super().fit(request)
"""


@pytest.mark.needs("build")
def test_an_installed_package_adds_a_kind_that_a_worker_fits(project, monkeypatch):
    project.write_file("package/pyproject.toml", PACKAGE_METADATA)
    project.write_file("package/shrinkage.py", KIND_SOURCE + PID_LOGGING_SOURCE)
    options = "--wheel", "--no-isolation", "--outdir=.", "package"
    assert project.run_python("-m", "build", *options, cold_start=True).ret == 0
    shutil.unpack_archive(next(project.path.glob("*.whl")), "site", "zip")
    monkeypatch.setenv("PYTHONPATH", str(project.path / "site"), prepend=os.pathsep)
    log_path = project.path / "processes.log"
    monkeypatch.setenv("PROCESS_LOG", str(log_path))
    project.write_file("conftest.py", "import os; print(os.getpid(), file=open('pytest.pid', 'w'))")
    project.write_spec(tail='[model.m]\nkind = "shrunk"\nsweep.alpha = [0.1, 5]')
    project.run_pytest("--approx-out=out", cold_start=True).assert_outcomes(passed=2)
    settings = project.read_cases()["ramp/m(alpha=5)/sklearn"]["model_settings"]
    assert settings == {"kind": "shrunk", "alpha": 5}
    process_ids = log_path.read_text().split()
    assert len(process_ids) == 10
    assert (project.path / "pytest.pid").read_text().strip() not in process_ids
    listing = project.run_cli("list", "kinds", cold_start=True)
    listing.stdout.fnmatch_lines(["shrunk * alpha * 0.001"])
    listing.stderr.fnmatch_lines(["*importing shrinkage:Missing raised AttributeError*"])
    project.write_spec(tail='[model.m]\nkind = "shrnk"')
    project.run_cli("plan", cold_start=True).stderr.fnmatch_lines(
        ["*unknown kind*did you mean*shrunk*"]
    )


ADAPTER_SOURCE = """
from approxbench.backends.registry import Adapter

class Negating(Adapter):
    def wrap_predictor(self, predictor):
        return lambda x: -predictor(x)

ADAPTER = Negating()
"""


def test_registered_backend_runs_its_adapter(tmp_path, monkeypatch):
    (tmp_path / "negating_adapter.py").write_text(ADAPTER_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(BACKENDS, "negating", Backend("negating_adapter"))
    model = Custom(backend="negating", train=lambda x, y, seed: lambda rows: -rows[:, 0])
    task = Task(target="x", train=(0, 1))
    case = run(task, model, backends="negating", workers=0, progress=False).case()
    assert (case.backend, case.interpolation_rmse) == ("negating", 0)

import os
import subprocess
import sys

import psutil
import pytest

SWEEP = '[model.net]\nkind = "mlp"\nhidden = [3]\nsteps = 800\nbackends = ["sklearn"]\n'
SWEEP += "sweep.learning_rate = [0.01, 0.02, 0.03, 0.04]\n"


def test_resuming_after_a_kill_fits_only_the_missing_runs(project):
    def count_checkpoints():
        return sum(path.read_text().count("\n") for path in project.path.glob("out/runs/*"))

    project.write_spec(tail=SWEEP)
    process = project.start_pytest("--approx-out=out", "--approx-workers=1")
    project.wait_until(lambda: count_checkpoints() >= 3)
    process.kill()
    process.communicate()
    finished_count = count_checkpoints()
    for path in project.path.glob("out/runs/*"):
        path.write_text(path.read_text() + '\n{"case": "ramp/ne')  # a line truncated by the kill

    result = project.run_pytest(
        "--approx-out=out", "--approx-resume", "--benchmark-json=bench.json"
    )
    runs = [run for case in project.read_cases().values() for run in case["runs"]]
    assert sum(run.get("reused", False) for run in runs) == finished_count < len(runs) == 20
    assert "(reused)" in result.stdout.str()
    benchmarks = project.read_json("bench.json")["benchmarks"]
    rounds = [seconds for benchmark in benchmarks for seconds in benchmark["stats"]["data"]]
    assert sorted(rounds) == sorted(run["fit_seconds"] for run in runs if not run.get("reused"))
    resumed_errors = project.read_rmses()
    project.run_pytest("--approx-out=out")
    assert (project.read_rmses(), count_checkpoints()) == (resumed_errors, 20)


def test_a_crash_or_timeout_in_a_batch_is_attributed_to_its_own_case(project):
    before = {f"m{number}": {"offset": number} for number in range(6)}
    after = {f"m{number}": {"offset": number} for number in range(6, 12)}
    project.write_spec(**before, crashes="crash", stalls="stall", raises="stumble", **after)
    project.run_pytest("--approx-out=out", "--approx-timeout=1", "--approx-workers=1")
    cases = project.read_cases().values()
    reason_by_model = {case["model"]: case["reason"] for case in cases if case["status"] != "ok"}
    assert [reason.split()[:4] for reason in reason_by_model.values()] == [
        ["seed", "2:", "the", "worker"],
        ["seed", "0:", "took", "longer"],
        ["seed", "0:", "KeyError:", "'my"],
    ]
    assert list(reason_by_model) == ["crashes", "stalls", "raises"]
    assert not list(project.path.glob("out/runs/*"))  # runs of user code have no checkpoints


def test_a_checkpoint_is_reused_only_if_the_model_and_data_are_unchanged(project):
    def list_reused_models(degree):
        tail = f'[model.p]\nkind = "polynomial"\ndegree = {degree}\n[use]\nmodels = ["poly"]\n'
        task = '[task.d]\ndata = "d.csv"\ntarget = "y"\ntrain = { x = [0, 99] }\n'
        project.write_spec(head="seeds = 1\n", task=task, mine={}, tail=tail)
        project.run_pytest("--approx-out=out", "--approx-resume", "--approx-workers=0")
        return [
            case["model"] for case in project.read_cases().values() if "reused" in case["runs"][0]
        ]

    rows = "x,y\n" + "".join(f"{i},{i * i}\n" for i in range(20))
    project.write_file("d.csv", rows)
    assert list_reused_models(degree=1) == []
    assert list_reused_models(degree=2) == ["poly"]
    project.write_file("d.csv", rows + "21,0\n")
    assert list_reused_models(degree=2) == []


@pytest.mark.no_workers
def test_concurrent_runs_in_one_directory_leave_one_consistent_report(project):
    project.write_spec(a={}, b={})
    shared_options = ["--approx-out=out", "--approx-baseline=base.json", "--approx-update"]
    processes = [project.start_pytest(*shared_options, "-k", name) for name in ("a/", "b/")]
    assert [process.communicate() and process.returncode for process in processes] == [0, 0]
    (case_id,) = project.read_cases()
    assert case_id in (project.path / "out/results.csv").read_text()
    assert len(project.read_json("base.json")["baseline"]) == 2


@pytest.mark.no_workers
def test_report_merges_shards_and_rejects_conflicts(project):
    project.write_spec(a={}, b={"offset": 1})
    for name in "ab":
        project.run_pytest(f"--approx-out={name}", "-k", f"{name}/")
    assert project.run_cli("report", "a", "b", "--out", "out").ret == 0
    assert project.read_rmses() == project.read_rmses("a") | project.read_rmses("b")
    assert len(list(project.path.glob("out/views/*.npz"))) == 2
    project.run_cli("report", "a", "--out", "b").stderr.fnmatch_lines(["*b holds other results*"])
    assert list(project.read_cases("b")) == ["ramp/b/python"]

    project.write_spec(a={"offset": 3})
    project.run_pytest("--approx-out=c")
    result = project.run_cli("report", "a", "c")
    assert result.ret == 2
    result.stderr.fnmatch_lines(["*cannot merge a and c: * different results for ramp/a/python"])


@pytest.fixture
def start_dask_workers(project):
    """Start a scheduler on loopback, and yield a function that starts its workers."""
    from distributed import Client, LocalCluster

    workers = []
    settings = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**settings) as scheduler, Client(scheduler, set_as_default=False) as client:

        def start_workers(count, **environment):
            for _ in range(count):
                command = [sys.executable, "-m", "distributed.cli.dask_worker"]
                command += [scheduler.scheduler_address, "--nthreads=1", "--host=127.0.0.1"]
                command += ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
                env = os.environ | environment
                workers.append(psutil.Popen(command, stderr=subprocess.DEVNULL, env=env))
            client.wait_for_workers(count, timeout=60)
            return f"--approx-scheduler={scheduler.scheduler_address}"

        yield start_workers
        for worker in workers:
            for process in (worker, *worker.children(recursive=True)):
                process.kill()
            worker.wait()


@pytest.mark.needs("distributed")
def test_cluster_errors_equal_local_errors_despite_timeouts_and_a_killed_worker(
    project, start_dask_workers
):
    project.write_file(
        "isolation.py",
        """
        import os, sys
        def check_imports(x, y, seed, expected, unexpected):
            assert expected in sys.modules and unexpected not in sys.modules
            assert "MALLOC_TRIM_THRESHOLD_" not in os.environ
            return lambda z: z
        """,
    )
    models = "".join(
        f'[model.{backend}]\nkind = "custom"\nbackend = "{backend}"\n'
        'train = "isolation:check_imports"\n'
        f'params = {{ expected = "{backend}", unexpected = "{other_backend}" }}\n'
        for backend, other_backend in (("sklearn", "torch"), ("torch", "sklearn"))
    )
    project.write_spec(head="seeds = 4\n", a={"pause": 0.3}, stuck={"pause": 600}, tail=models)
    process = project.start_pytest(
        start_dask_workers(2), "--approx-out=out", "--approx-timeout=1.5"
    )
    log = project.path / "fits.log"
    project.wait_until(lambda: log.exists() and log.read_text())
    psutil.Process(int(log.read_text().split()[0])).parent().kill()
    output, _ = process.communicate(timeout=200)

    assert "1 failed, 3 passed" in output, output
    statuses = [case["status"] for case in project.read_cases().values()]
    assert statuses == ["ok", "timeout", "ok", "ok"]
    project.run_pytest("--approx-out=local", "-k", "a/")
    assert project.read_rmses("local").items() <= project.read_rmses().items()


@pytest.mark.needs("distributed")
def test_a_cluster_runs_simulator_calls_and_table_tasks(project, start_dask_workers):
    project.write_file("solver.py", "def solve(x): return x**3")
    project.write_file("d.csv", "x,y\n" + "".join(f"{i},{i * i}\n" for i in range(20)))
    tasks = '[task.s]\ntarget = "solver:solve"\ntrain = [0, 1]\nbudget = 12\nparallel = true\n'
    project.write_spec(
        task=tasks + '[task.d]\ndata = "d.csv"\ntarget = "y"\ntrain.x = [0, 99]\n', a={}
    )
    project.run_pytest(start_dask_workers(1), "--approx-out=out").assert_outcomes(passed=2)
    project.run_pytest("--approx-out=local", "--approx-workers=0")
    assert project.read_rmses() == project.read_rmses("local")


@pytest.mark.needs("distributed")
def test_a_worker_with_mismatched_versions_is_rejected(project, start_dask_workers):
    project.write_file("fake_packages/numpy-0.1.dist-info/METADATA", "Name: numpy\nVersion: 0.1\n")
    project.write_spec(a={})
    result = project.run_pytest(
        start_dask_workers(1, PYTHONPATH=str(project.path / "fake_packages"))
    )
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(["*mismatched versions: numpy 0.1 there, * here*"])


@pytest.mark.needs("distributed")
def test_an_unreachable_scheduler_is_a_usage_error_without_a_traceback(project):
    import socket

    project.write_spec(a={})
    project.write_file(
        "conftest.py",
        "from approxbench.suite.execution import cluster; cluster._CONNECT_TIMEOUT_SECONDS = 1",
    )
    with socket.socket() as reserved_socket:  # reserves the port without listening on it
        reserved_socket.bind(("127.0.0.1", 0))
        result = project.run_pytest(
            f"--approx-scheduler=127.0.0.1:{reserved_socket.getsockname()[1]}"
        )
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(["*cannot reach the Dask scheduler at 127.0.0.1:*"])
    assert "Traceback" not in result.stdout.str()

"""Only files that approxbench wrote are replaced or deleted."""

import shutil

import pytest

from approxbench import Comparison, ResultsError, run

CSV_CONTENT = "x,y\n" + "".join(f"{i},{2 * i}\n" for i in range(20))
TABLE_TASK_TEMPLATE = '[task.d]\ndata = "{}"\ntarget = "{}"\ntrain = {{ {} = [-99, 99] }}\n'


def read_directory_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def comparison():
    return run("line", "poly", seeds=1, workers=0, progress=False)


@pytest.mark.parametrize(
    "name", ["results.csv", "results.json", "report.md", "report.html", "tables.tex", "figures"]
)
def test_save_rejects_a_user_file_and_modifies_nothing(comparison, tmp_path, name):
    (tmp_path / name).write_text("# approxbench report\n\nUser content.\n")
    before = read_directory_contents(tmp_path)
    with pytest.raises(ResultsError, match=name):
        comparison.save(tmp_path)
    assert read_directory_contents(tmp_path) == before


def test_only_unmodified_stale_report_files_are_deleted(comparison, tmp_path):
    comparison.save(tmp_path)
    figure, edited, *_ = tmp_path.glob("figures/*.png")
    edited.write_bytes(b"annotated")
    user_files = [
        tmp_path / name
        for name in ("gate.md", "figures/run-202401.png", "predictions/a-202401.csv")
    ]
    for path in user_files:
        shutil.copy(figure, path)
    with pytest.raises(ResultsError, match=edited.name):
        comparison.save(tmp_path)
    comparison.save(tmp_path, plots=False)
    assert all(path.exists() for path in (*user_files, edited))
    assert not figure.exists()
    assert not (tmp_path / "report.html").exists()


def test_format_1_directory_is_recognized_and_can_be_overwritten(comparison, checkout, tmp_path):
    shutil.copytree(checkout / "tests/results/format-1", tmp_path, dirs_exist_ok=True)
    shutil.copy(next(tmp_path.glob("figures/*")), tmp_path / "figures/user-202401.png")
    assert Comparison.load(tmp_path).case(model="relu*").interpolation_rmse > 0
    comparison.save(tmp_path, plots=False)
    remaining = {path.name for path in read_directory_contents(tmp_path) if path.suffix != ".npz"}
    generated = {"approxbench-files.json", "report.md", "results.csv", "results.json"}
    assert remaining == generated | {"baseline.json", "user-202401.png"}


def test_commands_reject_an_overwrite_before_any_fit(project):
    project.write_file("results.csv", CSV_CONTENT)
    project.write_file("notes.md", "User content.")
    project.write_spec(task=TABLE_TASK_TEMPLATE.format("results.csv", "y", "x"), a={})
    assert project.run_pytest("--approx-out=out").ret == 0
    project.pop_fit_log()
    for arguments in (
        ["run", "--out", "."],
        ["report", "out", "--out", "."],
        ["compare", "out", "out", "--out", "notes.md"],
        ["run", "--baseline", "notes.md", "--update"],
        ["run", "--baseline", "out/results.json", "--update"],
    ):
        assert project.run_cli(*arguments).ret in (2, 4), arguments
    with pytest.raises(ResultsError, match="will not replace"):
        run("line", "poly", out=project.path)
    assert project.pop_fit_log() == []
    contents = [(project.path / name).read_text() for name in ("results.csv", "notes.md")]
    assert contents == [CSV_CONTENT, "User content."]
    for _ in range(2):
        assert project.run_cli("compare", "out", "out", "--out", "out/gate.md").ret == 0


def test_run_never_overwrites_its_inputs(project):
    project.write_spec(a={})
    project.run_pytest("--approx-out=out", "--approx-seeds=20")
    before = project.read_rmses()
    project.write_spec(a={"offset": 9})
    for baseline in ("out", "out/results.json", "./out/../out"):
        result = project.run_pytest("--approx-out=out", f"--approx-baseline={baseline}")
        result.stderr.fnmatch_lines(["*is both read and written by this run*"])
    project.write_spec(
        task=TABLE_TASK_TEMPLATE.format("out/results.csv", "train_rmse", "seed"), a={}
    )
    project.run_pytest("--approx-out=out").stdout.fnmatch_lines(["*is both read and written*"])
    assert project.read_rmses() == before


def test_baseline_update_preserves_a_symlink(project):
    project.write_spec(a={})
    (project.path / "base.json").symlink_to("shared/real.json")
    for offset in (1, 2):
        project.write_spec(a={"offset": offset})
        project.run_pytest("--approx-baseline=base.json", "--approx-update")
    assert (project.path / "base.json").is_symlink()
    (entry,) = project.read_json("shared/real.json")["baseline"].values()
    assert entry["model_settings"]["params.offset"] == 2

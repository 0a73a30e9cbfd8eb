"""The documentation's Python examples run, its specs load, and its links resolve."""

import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from approxbench.suite.spec.loading import load_spec

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def parametrize_code_blocks(language):
    code_by_id = {
        f"{page.name}-{number}": code
        for page in PAGES
        for number, code in enumerate(
            re.findall(f"(?s)```{language}\n(.*?)```", page.read_text("utf-8"))
        )
    }
    return pytest.mark.parametrize("code", code_by_id.values(), ids=code_by_id)


@parametrize_code_blocks("python")
def test_python_block_runs(project, code):
    if '"torch"' in code and not find_spec("torch"):
        pytest.skip("needs torch")
    project.write_file("test_page.py", code)
    shutil.copytree(ROOT / "examples", project.path / "examples")
    command = ["-m", "pytest"] if "def test_" in code else []
    assert project.run_python(*command, "test_page.py").ret == 0


@parametrize_code_blocks("toml")
def test_toml_block_loads_as_a_spec(project, code):
    project.write_file("my_models.py", "")
    project.write_file("cooling.csv", (ROOT / "examples/cooling.csv").read_text("utf-8"))
    for name in ("buildings.csv", "held.csv"):
        shutil.copy(ROOT / "examples" / name, project.path)
    project.write_file("model.onnx", "")
    has_task = "[task." in code or "[use]" in code
    project.write_file("a.approx.toml", code if has_task else f'{code}[use]\ntasks = ["line"]')
    assert load_spec(project.path / "a.approx.toml")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [
                re.sub("[`,]", "", heading).lower().replace(" ", "-") for heading in headings
            ], link

import csv
import re
import shutil
import subprocess
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from markdown_it import MarkdownIt

from approxbench import Comparison, Custom, Mlp, Polynomial, Task, fit, run

MARKUP_NAMES = ["=SUM(A1)|<b>x</b>", "[a](b) **c** `d` $e^$ _f_ &amp;\\", "../../up", "> 1. q"]
RELU = Mlp(name="relu", hidden=[3], activation="relu", steps=100, backends=["sklearn"])


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.urls = []
        self.texts = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def run_comparison(tasks, models):
    return run(tasks, models, seeds=2, workers=0, progress=False)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("report") / "out"
    task = Task(name=MARKUP_NAMES[0], target="x**2", train=(0, 1), extrapolate=(1, 2))
    models = {name: Polynomial(degree=degree) for degree, name in enumerate(MARKUP_NAMES)}
    run_comparison([task, task.replace(name=MARKUP_NAMES[2], noise=0.1)], models).save(
        output_directory
    )
    return output_directory


def test_names_are_escaped_in_markdown_and_html(output_directory):
    markdown = (
        MarkdownIt("commonmark")
        .enable("table")
        .render((output_directory / "report.md").read_text("utf-8"))
    )
    for page in (
        ParsedHtml(markdown),
        ParsedHtml((output_directory / "report.html").read_text("utf-8")),
    ):
        assert set(MARKUP_NAMES) <= set(page.texts)
        assert not page.tags & {"b", "em", "script", "link"}


def test_html_is_self_contained_and_markdown_figure_links_resolve(output_directory):
    sources = ParsedHtml((output_directory / "report.html").read_text("utf-8")).urls
    assert all(source.startswith(("data:image/png", "#")) for source in sources)
    links = re.findall(
        r"\]\((figures/[^)]+)\)", (output_directory / "report.md").read_text("utf-8")
    )
    assert len(set(links)) == sum(source.startswith("data:") for source in sources) > 5
    assert all((output_directory / link).read_bytes().startswith(b"\x89PNG") for link in links)


def test_names_are_escaped_in_csv_latex_and_file_names(output_directory):
    for path in output_directory.rglob("*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]
    latex = (output_directory / "tables.tex").read_text("utf-8")
    assert r"\$e\textasciicircum{}\$ \_f\_ \&amp;\textbackslash{}" in latex
    assert latex.count(r"\toprule") == latex.count(r"\bottomrule") == latex.count(r"\end{tabular}")
    assert all(re.fullmatch(r"[a-z0-9.-]+", path.name) for path in output_directory.rglob("*"))
    assert list(output_directory.parent.iterdir()) == [output_directory]


def test_loaded_results_render_the_same_figure_without_refitting(tmp_path):
    comparison = run_comparison("quartic", RELU)
    comparison.save(tmp_path, plots=False)
    assert (
        Comparison.load(tmp_path).plot_units().render_png() == comparison.plot_units().render_png()
    )


def test_figures_and_predictions_show_the_first_seeds_fit():
    comparison = run_comparison("runge", RELU)
    fitted = fit("runge", RELU, seed=0)
    figure = comparison.plot_fits()
    (line,) = [line for line in figure.axes[0].lines if line.get_label() == "relu"]
    np.testing.assert_allclose(line.get_ydata(), fitted.predict(line.get_xdata()))
    assert "seed 0" in figure.get_suptitle()

    curve = comparison.plot_learning().axes[0].lines[0]
    assert curve.get_xydata()[-1] == pytest.approx([100, comparison.case().runs[0]["train_rmse"]])

    rows = list(csv.DictReader(comparison.predictions_csv().splitlines()))
    x, predicted = ([float(row[key]) for row in rows] for key in ("x", "relu on sklearn"))
    np.testing.assert_allclose(predicted, fitted.predict(x))


def test_axis_limits_follow_the_target_when_predictions_overflow():
    overflowing_model = Custom(
        train=lambda x, y, seed: lambda z: np.where(abs(z) > 1, np.exp(900 * z), z)
    )
    comparison = run_comparison(
        Task(target="x", train=(-1, 1), extrapolate=(1, 5)), [overflowing_model, "poly"]
    )
    assert all(np.ptp(ax.get_ylim()) < 10 for ax in comparison.plot_fits().axes)
    assert all(plot().render_png() for plot in (comparison.plot_distance, comparison.plot_time))


@pytest.mark.parametrize("target", ["x*y", lambda x, y: x * y, "x*y*z"])
def test_multivariate_tasks_get_slices_and_bivariate_tasks_get_surfaces(target, tmp_path):
    task = Task(target=target, train=(-1, 1), extrapolate=(-2, 2), test_samples=200)
    comparison = run_comparison(task, RELU)
    assert [ax.get_xlabel() for ax in comparison.plot_fits().axes] == list(task.variables)
    comparison.save(tmp_path)
    assert bool(list(tmp_path.glob("figures/*surfaces*"))) == (len(task.variables) == 2)


def test_results_display_as_tables_and_duplicate_labels_are_disambiguated():
    from sklearn.linear_model import Ridge

    comparison = run_comparison("line", [Ridge(1.0), Ridge(2.0)])
    for text in (repr(comparison), comparison._repr_html_(), comparison.to_latex()):
        assert "Ridge(alpha=1.0)" in text
        assert "Ridge(alpha=2.0)" in text
    assert comparison.pivot("alpha").split()[:5] == ["|", "alpha", "|", "Ridge", "|"]
    assert comparison.plot_sweep("alpha").axes[0].lines[0].get_xdata().tolist() == [1, 2]


def test_legend_labels_every_line_and_fits_in_its_figure():
    names = ["target", *(f"a model with a name that takes two lines, {i}" for i in range(19))]
    tasks = [Task(target="exp(x)", train=(0, 1), samples=samples) for samples in (50, 99)]
    models = {name: Polynomial(degree=degree) for degree, name in enumerate(names)}
    comparison = run_comparison(tasks, models)
    sweep = comparison.plot_sweep("samples")
    sweep.render_png()
    assert "best 16 of 20" in sweep.get_suptitle()
    assert "target" not in [text.get_text() for text in sweep.legends[0].texts]
    assert sweep.legends[0].get_window_extent().y0 > 0
    legend = comparison.plot_fits(comparison.cases[0].task, "target").legends[0]
    assert [text.get_text() for text in legend.texts].count("target") == 2


SPECIAL_CHARACTER_NAMES = ["> quoted", "λ_Ω é 中 100%", "- listed", "[a]*"]


@pytest.fixture(scope="module")
def special_name_comparison():
    task = Task(target="x^2", train=(0, 1), extrapolate=(1, 2), interval=0.9)
    tasks = {name: task.replace(samples=20 + i) for i, name in enumerate(SPECIAL_CHARACTER_NAMES)}
    models = {
        name: Polynomial(degree=degree)
        for degree, name in enumerate(SPECIAL_CHARACTER_NAMES[:2], 1)
    }
    return run_comparison(tasks, models)


def test_names_do_not_start_markdown_block_quotes_or_lists(special_name_comparison, tmp_path):
    special_name_comparison.save(tmp_path, plots=False)
    html = MarkdownIt("js-default").render((tmp_path / "report.md").read_text("utf-8"))
    assert "<blockquote>" not in html
    assert "<li>\n<ul>" not in html


def test_models_by_tasks_highlights_the_best_cell_of_each_row(special_name_comparison):
    rows = [
        line
        for line in special_name_comparison.models_by_tasks().splitlines()
        if "100%" in line[:25]
    ]
    assert [row.count("**") for row in rows if not row.startswith("| task")] == [2, 2]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("packages", [None, "booktabs", "booktabs,graphicx"])
def test_the_latex_compiles_standalone_and_as_an_input_file(
    special_name_comparison, tmp_path, packages
):
    text = special_name_comparison.to_latex()
    (tmp_path / "tables.tex").write_text(text, encoding="utf-8")
    paper = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}\input{{tables}}"
    (tmp_path / "paper.tex").write_text(paper + r"\end{document}" if packages else text, "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout
    assert "Overfull" not in process.stdout or packages == "booktabs"


def test_latex_uses_greek_macros_and_titles_a_sweep_with_its_metric(tmp_path):
    task = Task(name="λ", target="x", train=(0, 1), samples=20, horizon=False)
    models = [Polynomial(degree=degree) for degree in (0, 1)]
    with matplotlib.rc_context({"text.usetex": True, "text.latex.preamble": r"\broken"}):
        run(task, models, seeds=1, workers=0, progress=False).save(tmp_path, vector="svg")
    text = (tmp_path / "tables.tex").read_text("utf-8")
    assert r"polynomial on $\lambda$, by degree, interp. RMSE" in text
    assert text.isascii()
    suffixes = [path.suffix for path in (tmp_path / "figures").iterdir()]
    assert suffixes.count(".svg") == suffixes.count(".png") > 0

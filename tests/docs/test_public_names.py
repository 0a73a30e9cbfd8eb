"""Each public name has a complete docstring with a passing doctest."""

import doctest
import inspect
import pydoc
import runpy

import pytest

import approxbench
from approxbench.core.docstring_metaclass import parse_parameter_docs

PARAMETRIZE_PUBLIC_NAMES = pytest.mark.parametrize("name", approxbench.__all__)


@PARAMETRIZE_PUBLIC_NAMES
def test_docstring_example_passes(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(
        inspect.getdoc(getattr(approxbench, name)), {}, name, None, 0
    )
    failed_count, attempted_count = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted_count > failed_count == 0


@PARAMETRIZE_PUBLIC_NAMES
def test_each_parameter_and_method_is_documented(name):
    export = getattr(approxbench, name)
    if hasattr(export, "model_fields"):
        parameter_names = list(inspect.signature(export).parameters)
        assert parameter_names == list(parse_parameter_docs(export))
        assert set(parameter_names) == set(export.model_fields)
    elif inspect.isfunction(export):
        text = inspect.getdoc(export)
        assert all(f"\n{key} : " in text for key in inspect.signature(export).parameters)
    for key in (key for key in vars(export) if key[0] != "_"):
        if inspect.isroutine(member := getattr(export, key)) or isinstance(member, property):
            assert inspect.getdoc(member), key


def test_help_shows_the_parameters_and_hides_pydantic_members():
    text = pydoc.render_doc(approxbench.Mlp, renderer=pydoc.plaintext)
    assert "hidden=(32, 32)" in text
    assert "learning_rate : float" in text
    assert "model_dump" not in text
    assert text.count("\n") < 200


def test_the_reference_page_is_current(checkout):
    script = runpy.run_path(str(checkout / "docs/make_reference.py"))
    assert script["REFERENCE_PATH"].read_text("utf-8") == script["render_page"](), (
        "run `make reference`"
    )

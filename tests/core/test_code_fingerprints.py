import sys

import pytest

from approxbench.core.code_fingerprints import compute_code_digests

USER_MODULE_SOURCE = """
import functools, os
import numpy as np
from scipy.interpolate import make_interp_spline
import fingerprint_constants

GAIN, TABLE = 2.0, np.arange(3.0)
SPLINE = make_interp_spline([0, 1, 2], [0, 1, 4], k=1)

@functools.cache
def get_offset(scale=1):
    return 0.5 * scale

class Solver:
    order = 2
    def __init__(self, steps):
        self.options = {"steps": steps}
    def __call__(self, x):
        import fingerprint_helper
        y = [GAIN * item for item in TABLE]  # comment
        return y[1] * x**self.order + get_offset() + SPLINE(x) + fingerprint_constants.LENGTH

target = functools.partial(Solver(10))
"""


@pytest.fixture
def compute_digests(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def compute_edited_digests(old="", new=""):
        files = {"fingerprint_constants": "LENGTH = 30", "fingerprint_helper": "WIDTH = 40"}
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
            monkeypatch.delitem(sys.modules, name, raising=False)
        namespace = {"__name__": "user_module"}
        exec(compile(USER_MODULE_SOURCE.replace(old, new), "user_module.py", "exec"), namespace)
        return compute_code_digests(namespace["target"])

    return compute_edited_digests


@pytest.mark.parametrize(
    "edit",
    [
        ("2.0, np", "2.1, np"), ("arange(3.0)", "arange(4.0)"), ("[0, 1, 4]", "[0, 1, 5]"),
        ("0.5 *", "0.6 *"), ("scale=1", "scale=2"), ("order = 2", "order = 3"),
        ("Solver(10)", "Solver(11)"), ("GAIN * item", "GAIN + item"), ("= 30", "= 31"),
        ("= 40", "= 41"),
    ],
)  # fmt: skip
def test_an_edit_to_code_or_a_captured_value_changes_the_fingerprint(compute_digests, edit):
    assert compute_digests(*edit) != compute_digests()


@pytest.mark.parametrize(
    "edit",
    [
        ("# comment", "# another"), ("import functools", "\n\nimport functools"),
        ("scale=1):", 'scale=1):\n    """A docstring."""'), ("target =", "UNUSED = 1\ntarget ="),
        ("= 40", "= 40  # metres"),
    ],
)  # fmt: skip
def test_an_edit_that_changes_no_instruction_preserves_the_fingerprint(compute_digests, edit):
    assert compute_digests(*edit) == compute_digests()

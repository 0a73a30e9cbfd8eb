import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
EXPECTED_OUTPUTS = {
    "test_estimator.py": "StandardScaler+SVR (test_surrogate[[]10]) * sklearn *",
    "own_networks.approx.toml": "normalised * keras * 161 *",
    "measured.approx.toml": "*empty value: 1.*",
    "shipped_model.py": "pretrained Pipeline * python *",
    "own_training_loop.py": "random_features(count=30) * python *",
    "simulator.py": "simulated 2* m, predicted 2* m",
}


@pytest.mark.parametrize("name", EXPECTED_OUTPUTS)
def test_example_prints_the_expected_output(project, name):
    if "keras" in EXPECTED_OUTPUTS[name] and not find_spec("keras"):
        pytest.skip("needs keras")
    is_script = name.endswith(".py") and not name.startswith("test_")
    command = [] if is_script else ["-m", "pytest", "-p", "no:cacheprovider"]
    result = project.run_python(*command, EXAMPLES / name)
    assert result.ret == 0
    result.stdout.fnmatch_lines([EXPECTED_OUTPUTS[name]])


def test_epidemic_example_fits_a_surrogate_and_reuses_its_cache_in_the_gate(project):
    for name in ("epidemic.py", "epidemic.approx.toml"):
        shutil.copy(EXAMPLES / name, project.path)
    stdout = project.run_python("epidemic.py").stdout.str()
    pairs = re.findall(r"simulated (\S+), predicted (\S+)", stdout)
    ratios = [float(simulated) / float(predicted) for simulated, predicted in pairs]
    assert ratios == pytest.approx([1, 1, 1], abs=0.02)
    baseline_option = "--approx-baseline=epidemic.json"
    project.run_pytest(baseline_option, "--approx-update").assert_outcomes(passed=2)
    assert len((project.path / "epidemic-runs.csv").read_text().splitlines()) == 151

"""`Comparison` names the argument that selects nothing."""

import pytest

from approxbench import Pretrained, run


@pytest.fixture(scope="module")
def comparison():
    return run("line", Pretrained(lambda x: x[:, 0]), seeds=1, workers=0, progress=False)


def test_pivot_suggests_a_metric_for_an_unknown_one(comparison):
    with pytest.raises(LookupError, match="unknown metric 'horizn'.*'horizon'"):
        comparison.pivot("degree", metric="horizn")


def test_plot_time_rejects_cases_without_a_fit_time(comparison):
    with pytest.raises(LookupError, match="has a fit time"):
        comparison.plot_time()

import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from approxbench import Custom, Polynomial, SpecError, Task, run
from approxbench.suite.simulators.simulation import SimulationRegistry
from approxbench.suite.tasks.regions import Region
from approxbench.suite.tasks.sampling import sample_scoring_points

INTERVAL = st.tuples(st.integers(-6, 5), st.integers(1, 6)).map(lambda pair: (pair[0], sum(pair)))
UNION = st.lists(INTERVAL, min_size=1, max_size=3)
REGION = st.fixed_dictionaries({"x": UNION, "y": UNION}).map(
    lambda config: Region.from_config(config, "xy")
)
CELL_CENTERS = np.mgrid[-6:11, -6:11].reshape(2, -1).T + 0.5


@given(REGION, REGION)
def test_region_difference_covers_each_remaining_cell_exactly_once(outer, inner):
    cover_counts = sum(
        (
            part.contains_points(CELL_CENTERS).astype(int)
            for part in outer.compute_difference(inner)
        ),
        0,
    )
    assert np.all(
        cover_counts == (outer.contains_points(CELL_CENTERS) & ~inner.contains_points(CELL_CENTERS))
    )


@given(REGION, REGION)
def test_extrapolation_points_are_uniform_outside_the_training_region(outer, inner):
    assume(parts := outer.compute_difference(inner))
    x = sample_scoring_points(parts, 2000, np.random.default_rng(0))
    cells = CELL_CENTERS[outer.contains_points(CELL_CENTERS) & ~inner.contains_points(CELL_CENTERS)]
    assert len(x) == 2000
    assert np.all(outer.contains_points(x) & ~inner.contains_points(x))
    np.testing.assert_allclose(x.mean(axis=0), cells.mean(axis=0), atol=0.05)


@pytest.mark.parametrize(("sampling", "count"), [("uniform", 500), ("sobol", 500), ("grid", 484)])
def test_each_sampling_method_covers_a_disconnected_region(sampling, count):
    train = {"x": [(0, 1), (3, 6)], "idle": (-1, 1)}
    task = Task(target="x", train=train, samples=500, sampling=sampling)
    x, y = task.source.draw_samples(0).train
    assert x.shape == (count, 2)
    assert task.source.train.contains_points(x).all()
    assert np.mean(x[:, 0] > 2) == pytest.approx(0.75, abs=0.06)
    assert np.array_equal(y, x[:, 0])
    other_seed_x = task.source.draw_samples(1).train.x
    assert (set(map(tuple, x)) == set(map(tuple, other_seed_x))) == (sampling == "grid")


@pytest.mark.parametrize("config", [{"noise": 2.0}, {"relative_noise": 0.2}])
def test_noise_is_on_training_and_holdout_targets_only(config):
    samples = Task(target="x", train=(0, 10 * 12**0.5), samples=5000, **config).source.draw_samples(
        0
    )
    assert np.std(samples.train.y - samples.train.x[:, 0]) == pytest.approx(2, rel=0.05)
    assert np.std(samples.holdout_y - samples.inside.y) == pytest.approx(2, rel=0.05)
    assert np.array_equal(samples.inside.y, samples.inside.x[:, 0])


def test_fingerprint_depends_on_the_definition_but_not_on_its_syntax():
    task = Task(name="a", target="x**2 + 1", train=(0, 1))
    assert task.fingerprint == Task(target="(x^2)+1.0", train={"x": [0.0, 1]}).fingerprint
    changes = [{"target": "x**2 + 2"}, {"train": (0, 2)}, {"noise": 0.1}, {"samples": 999}]
    assert len({task.fingerprint, *(task.replace(**change).fingerprint for change in changes)}) == 5


@pytest.mark.parametrize(
    "target", ["1/(x - 0.3137)", "tan(2*x)", "1/(x + y - 0.123)", "log(x + 1)"]
)
def test_a_pole_between_the_samples_is_detected_at_validation(target):
    with pytest.raises(SpecError, match="target: is not finite at x = "):
        Task(target=target, train=(-1, 1))


def test_a_sharp_but_finite_peak_is_not_a_pole():
    assert Task(target="1/(1e-9 + (x - 0.3)**2)", train=(-1, 1)).variables == ("x",)


def test_a_simulator_runs_once_per_seed_regardless_of_the_model_count():
    batch_sizes = []

    def simulate(speed, mass):
        batch_sizes.append(len(speed))
        return mass * speed**2

    train = {"mass": (1, 2), "speed": (0, 3)}
    task = Task(target=simulate, train=train, samples=40, test_samples=10, horizon=False)
    models = [Polynomial(degree=degree) for degree in (1, 2, 3)]
    comparison = run(task, models, seeds=2, workers=0, progress=False)
    assert batch_sizes == [50, 1, 1, 1, 50]  # three single-point calls verify the vectorized one
    assert comparison.case(model="*3)").interpolation_rmse < 1e-12
    assert comparison.case(model="*3)").horizon is None


def evaluate_with_default_argument(x, a=1.0, y=0.0):
    return a * x + 2 * y


@pytest.mark.parametrize(
    "function",
    [
        evaluate_with_default_argument,
        lambda x, *, y=0.0: x + 2 * y,
        lambda y, x, /: x + 2 * y,
        lambda x, y: (x + 2 * y) * np.hypot(x, y) / np.linalg.norm([x, y]),
        lambda x, y: x + y + np.max([x, y]),
        lambda x, y: np.min([x, y]) + 2 * y,
        lambda x, y: math.fsum([x, y, y]),
    ],
)
def test_variables_bind_to_arguments_by_name_and_are_evaluated_pointwise(function):
    task = Task(target=function, train={"x": (1, 2), "y": (3, 4)}, horizon=False)
    x, values = (
        SimulationRegistry().get_simulation(task).evaluate_training_points(0).successful_points
    )
    np.testing.assert_allclose(values, x @ [1, 2])


def test_a_name_collision_never_drops_a_task_or_model():
    def runge(x):
        return x

    comparison = run(["runge", Task(target=runge, train=(0, 1))], "poly", workers=0, progress=False)
    assert len(comparison.cases) == 2
    same_name_models = [
        Custom(name="m", train=lambda x, y, seed, k=k: lambda z: k * z) for k in (1, 2)
    ]
    with pytest.raises(SpecError, match="different model of the same name"):
        run("line", same_name_models)


@pytest.mark.parametrize(
    ("target", "train"),
    [
        ("sin(x/1e4)", (-1e4, 1e4)),
        ("exp(x/1e18)", (1e18, 2e18)),
        ("sin(1e20*x)", (-1e-20, 1e-20)),
        ("log2(x) + square(x) + exp2(x)", (2, 3)),
        ("cbrt(x)", (-3, -2)),
        ("x**12", (-0.1, 0.1)),
    ],
)
def test_a_taylor_series_converges_at_any_scale(target, train):
    comparison = run(Task(target=target, train=train, taylor=9), "poly", workers=0, progress=False)
    assert comparison.case(model="taylor*").interpolation_rmse < 1e-7


@pytest.mark.parametrize("target", ["log(x**2)", "sqrt(x**2)", "cbrt(x)", "sqrt(x**2)**3", "1/x"])
def test_a_target_that_is_not_smooth_at_the_center_has_no_taylor_series(target):
    with pytest.raises(SpecError, match="taylor: the target has no Taylor series"):
        Task(target=target, train=[(-2, -1), (1, 2)], taylor=3)


def test_horizon_is_none_if_bounds_equal_the_training_region():
    task = Task(target="sin(3*x)", train=(0, 1), bounds=(0, 1))
    comparison = run(task, ["poly", "piecewise"], seeds=1, workers=0, progress=False)
    assert [case.horizon for case in comparison] == [None, None]


def test_a_narrow_interval_prints_all_digits_and_an_overflowing_bound_is_rejected():
    assert str(Region.from_config((1700000000, 1700000002), "t")) == "t in [1700000000, 1700000002]"
    with pytest.raises(SpecError, match="too large"):
        Region.from_config((0, 10**400), "x")


def test_a_scalar_function_is_never_called_outside_its_bounds():
    arguments = []

    def compute_root(t):
        arguments.append(float(t))
        return math.sqrt(t)

    task = Task(
        target=compute_root, train=(1, 2), extrapolate=(2, 3), bounds=(0.5, 4), test_samples=50
    )
    case = run(task, "poly", seeds=1, workers=0, progress=False).case()
    assert 0.5 <= min(arguments) < 0.52
    assert 3.9 < max(arguments) <= 4
    assert case.interpolation_rmse < 1e-6


def test_functions_that_differ_only_in_their_values_are_different_tasks():
    tasks = [Task(target=lambda x, k=k: k * x, train=(0, 1)) for k in (1, 2, 2)]
    zero_model = Custom(train=lambda x, y, seed: lambda z: 0 * z)
    first, second, duplicate = run(tasks, zero_model, seeds=1, workers=0, progress=False)
    assert first.task_fingerprint != second.task_fingerprint == duplicate.task_fingerprint


def test_taylor_series_are_references_and_not_models():
    task = Task(target="exp(x)*cos(y)", train=(-1, 1), taylor=[2])
    comparison = run(task, "poly", seeds=1, workers=0, progress=False)
    assert comparison.case(model="taylor*").formula == "1 + 1*x + 0.5*x**2 - 0.5*y**2"
    assert [case.model for case in comparison] == ["poly"]
    with pytest.raises(SpecError, match="taylor: cannot expand a formula that uses abs"):
        Task(target="abs(x)", train=(-1, 1), taylor=2)


def test_a_grid_is_shuffled_for_models_that_cross_validate():
    task = Task(target="x", train=(0, 1), samples=101, sampling="grid")
    x = task.source.draw_samples(0).train.x[:, 0]
    assert np.ptp(x[:20]) > 0.7
    np.testing.assert_allclose(np.sort(x), np.linspace(0, 1, 101))

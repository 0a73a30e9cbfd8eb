"""Seeds that train together give the results of seeds that train alone."""

import ast
import random
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from approxbench import Custom, Mlp, SpecError, Task, fit, run

torch = pytest.importorskip("torch")
nn = torch.nn

TASK = Task(target="sin(3*x)", train=(-1, 1), extrapolate=(1, 2), samples=62, noise=0.05)
TRAINING_PARAMS = {"steps": 40, "batch_size": 16, "weight_decay": 0.1}
SPEC = """
[task.wave]
target = "sin(3*x)"
train = [-1, 1]
samples = 60
[model.net]
kind = "mlp"
backends = ["torch"]
hidden = [8]
"""
DEVICES = [
    "cpu",
    pytest.param(
        "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
    ),
]

call_counts = [0]


@pytest.fixture
def stack_sizes(monkeypatch):
    """The number of networks in each stack that has been trained."""
    from approxbench.backends.adapters.torch.stacked import StackedTrainer

    sizes, release_modules = [], StackedTrainer.release_modules

    def record_size(trainer):
        sizes.append(len(trainer._modules))
        release_modules(trainer)

    monkeypatch.setattr(StackedTrainer, "release_modules", record_size)
    return sizes


def run_seeds(model, task=TASK, seeds=4, **options):
    options = {"workers": 0, "backends": "torch", "progress": False} | options
    return run(task, model, seeds=seeds, **options)


def list_errors(comparison):
    keys = ("train_rmse", "interpolation_rmse", "extrapolation_rmse", "coverage")
    return [record[key] or 0 for case in comparison for record in case.runs for key in keys]


def assert_stacking_changes_nothing(model, task=TASK, **options):
    stacked = run_seeds(model, task, timed_seeds=0, **options)
    assert list_errors(stacked) == pytest.approx(list_errors(run_seeds(model, task)), abs=1e-9)
    return stacked


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"hidden": []},
        {"activation": "product", "hidden": [3, 2], "schedule": "cosine"},
        {"activation": "gelu", "optimizer": "sgd", "decay": 0.1, "loss": "smooth_l1"},
        {"activation": "snake", "batch_size": 1},
    ],
    ids=str,
)
def test_a_stacked_mlp_matches_separate_fits(params, device, stack_sizes):
    model = Mlp(**{"hidden": [7, 5]} | TRAINING_PARAMS | params)
    case = assert_stacking_changes_nothing(model, device=device).case()
    assert stack_sizes == [4]
    assert case.fit_seconds is None


def make_module_class(forward=None, setup=None):
    class Module(nn.Module):
        def __init__(self, inputs):
            super().__init__()
            self.first, self.last = nn.Linear(inputs, 6), nn.Linear(6, 1)
            if setup:
                setup(self)

        def forward(self, x):
            hidden = self.first(x).tanh()
            return self.last(forward(self, hidden) if forward else hidden).squeeze()

    return Module


def count_in_attribute(self, hidden):
    self.count += self.training
    return hidden * (self.count < 20)


def count_in_global(self, hidden):
    call_counts[0] += 1
    return hidden


def clip_weights(self, hidden):
    self.last.weight.data.clamp_(-0.45, 0.45)
    return hidden


def add_attribute(name, make_value):
    return lambda self: setattr(self, name, make_value())


VECTORIZABLE_MODULES = {
    "plain": make_module_class(),
    "random buffer": make_module_class(
        lambda self, hidden: hidden * self.scale,
        lambda self: self.register_buffer("scale", torch.rand(6)),
    ),
    "frozen layer": make_module_class(setup=lambda self: self.first.requires_grad_(False)),
    "layer norm": make_module_class(
        lambda self, hidden: self.norm(hidden), add_attribute("norm", lambda: nn.LayerNorm(6))
    ),
}
UNVECTORIZABLE_MODULES = {
    "one layer under two names": make_module_class(
        lambda self, hidden: self.pair(hidden),
        add_attribute("pair", lambda: nn.Sequential(*[nn.Linear(6, 6)] * 2)),
    ),
    "dropout": make_module_class(
        lambda self, hidden: nn.functional.dropout(hidden, 0.2, self.training)
    ),
    "NumPy draws": make_module_class(
        lambda self, hidden: hidden * (not self.training or np.random.random() < 0.9)
    ),
    "Python draws": make_module_class(
        lambda self, hidden: hidden * (not self.training or random.random() < 0.9)
    ),
    "data-dependent branch": make_module_class(
        lambda self, hidden: hidden if hidden.sum() > 0 else 2 * hidden
    ),
    "batch norm": make_module_class(
        lambda self, hidden: self.norm(hidden), add_attribute("norm", lambda: nn.BatchNorm1d(6))
    ),
    "random constant": make_module_class(
        lambda self, hidden: hidden * self.scale, add_attribute("scale", random.random)
    ),
    "unregistered tensor": make_module_class(
        lambda self, hidden: hidden * self.scale, add_attribute("scale", lambda: torch.rand(6))
    ),
    "step counter": make_module_class(count_in_attribute, add_attribute("count", int)),
    "global counter": make_module_class(count_in_global),
    "clips its weights": make_module_class(clip_weights),
    "unused layer": make_module_class(setup=add_attribute("unused", lambda: nn.Linear(1, 1))),
    "module hook": make_module_class(
        setup=lambda self: self.first.register_forward_hook(lambda module, x, output: 2 * output)
    ),
    "tensor hook": make_module_class(
        setup=lambda self: self.last.weight.register_hook(lambda gradient: gradient.clamp(0, 1))
    ),
}


@pytest.mark.parametrize("name", [*VECTORIZABLE_MODULES, *UNVECTORIZABLE_MODULES])
def test_a_module_is_stacked_only_if_it_can_be_vectorized(name, stack_sizes):
    build = (VECTORIZABLE_MODULES | UNVECTORIZABLE_MODULES)[name]
    assert_stacking_changes_nothing(Custom(backend="torch", build=build, **TRAINING_PARAMS))
    assert stack_sizes == ([4] if name in VECTORIZABLE_MODULES else [])


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        ("layer norm", "adam"),
        ("batch norm", "adam"),
        ("plain", "lm"),
        ("plain", "torch.optim:RMSprop"),
    ],
)
def test_a_module_gives_the_same_fit_on_a_gpu(name, optimizer, device):
    build = (VECTORIZABLE_MODULES | UNVECTORIZABLE_MODULES)[name]
    model = Custom(backend="torch", build=build, optimizer=optimizer, steps=10)
    comparison = run_seeds(model, timed_seeds=2, device=device)
    assert list_errors(comparison) == pytest.approx(list_errors(run_seeds(model)), abs=1e-8)
    assert comparison.case().runs[0]["gpu"] == torch.cuda.get_device_name()
    assert fit(TASK, model, device=device).predict([0.5]) == pytest.approx(
        fit(TASK, model).predict([0.5])
    )


def test_stacks_support_categories_dates_log_inputs_groups_intervals_and_two_outputs(stack_sizes):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({
        "size": 10 ** rng.uniform(-3, 0, 90), "kind": rng.choice(["a", "b"], 90),
        "day": pd.date_range("2020-01-01", periods=90), "batch": rng.integers(9, size=90),
    })  # fmt: skip
    table = table.assign(up=np.log(table["size"]), down=(table.kind == "a") + rng.random(90))
    task = Task(
        data=table,
        inputs=["size", "kind", "day"],
        target=["up", "down"],
        log="size",
        groups="batch",
        interval=0.8,
    )
    assert_stacking_changes_nothing(Mlp(hidden=[4], steps=10), task)
    assert sum(stack_sizes) == 4


def test_a_simulator_gives_each_stacked_seed_its_own_calls(stack_sizes):
    assert_stacking_changes_nothing(
        Mlp(steps=10), Task(target=lambda x: x**2, train=(0, 1), samples=20)
    )
    assert stack_sizes == [4]


def test_a_diverging_network_leaves_its_stack_unharmed():
    from approxbench.backends.adapters.torch import stacked

    def train_second_network(first_target):
        torch.manual_seed(0)
        modules = [nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1)) for _ in range(2)]
        x = torch.rand(2, 10, 1)
        y = x * torch.tensor([first_target, 1])[:, None, None]
        trainer = stacked.StackedTrainer(
            modules, stacked.make_mlp_forward(modules), x, y, stacked.UpdateRule(), [10]
        )
        trainer.train_steps(torch.arange(10).expand(2, 5, 10), [10] * 5, [0.1] * 5)
        return [module(x[1]) for module in modules]

    diverged, neighbor = train_second_network(np.inf)
    assert diverged.isnan().all()
    assert torch.equal(neighbor, train_second_network(1.0)[1])


@pytest.mark.filterwarnings("ignore:.*diverged")
def test_the_first_diverging_seed_is_reported_as_without_stacking():
    model = Mlp(hidden=[8], activation="relu", optimizer="sgd", learning_rate=0.9, steps=100)
    stacked, alone = (run_seeds(model, seeds=12, timed_seeds=count).case() for count in (0, 12))
    assert (stacked.status, stacked.reason[:7]) == ("diverged", alone.reason[:7])
    assert len(stacked.runs) == len(alone.runs) > 0


def test_only_the_timed_seeds_have_times_and_workers_agree(tmp_path):
    model = Mlp(hidden=[5], steps=30)
    options = {"seeds": 20, "timed_seeds": 3, "workers": 2, "out": tmp_path}
    comparison = run_seeds(model, **options)
    assert [record["fit_seconds"] is not None for record in comparison.case().runs] == [
        True
    ] * 3 + [False] * 17
    assert list_errors(comparison) == pytest.approx(
        list_errors(run_seeds(model, seeds=20, timed_seeds=20)), abs=1e-9
    )
    resumed = run_seeds(model, **options | {"seeds": 22, "resume": True, "workers": 0}).case()
    assert ["reused" in record for record in resumed.runs] == [True] * 20 + [False] * 2
    assert run_seeds("poly", seeds=7, backends=None).case().runs[6]["fit_seconds"]
    assert run_seeds("poly", timed_seeds=0, backends=None).case().fit_seconds is None


def test_the_timeout_applies_to_each_seed_and_not_to_its_stack():
    def build_slowly(inputs):
        time.sleep(0.1)
        return nn.Linear(inputs, 1)

    # A fit builds three modules, so eight seeds exceed the timeout and one does not.
    model = Custom(backend="torch", build=build_slowly, steps=1)
    assert run_seeds(model, seeds=8, timed_seeds=0, workers=1, timeout=2).case().status == "ok"


def test_the_gate_is_independent_of_stacking_even_if_training_is_chaotic(project):
    chaotic = 'activation = "sine"\nlearning_rate = 0.3\nsteps = 300'
    project.write_file(
        "a.approx.toml", SPEC + chaotic + "\n[[gate]]\ntolerance = { fit_seconds = 99 }"
    )
    arguments = "--approx-baseline=b.json", "--approx-workers=0"
    assert project.run_pytest(*arguments, "--approx-update").ret == 0
    (entry,) = project.read_json("b.json")["baseline"].values()
    assert [timings["seeds"] for timings in entry["times"].values()] == [[0, 1, 2, 3, 4]]
    for count in (0, 5):
        assert project.run_pytest(*arguments, f"--approx-timed-seeds={count}").ret == 0
    result = project.run_pytest(*arguments, "--approx-timed-seeds=0", "--approx-require-time")
    result.stdout.fnmatch_lines(["*time was not compared: timed_seeds is 0*"])


def test_the_gate_detects_slower_and_worse_training_with_stacked_seeds(project):
    project.write_file("a.approx.toml", SPEC + "steps = 100")
    arguments = "--approx-baseline=b.json", "--approx-workers=0"
    project.run_pytest(*arguments, "--approx-update")
    project.write_file("a.approx.toml", SPEC + "steps = 1000\nlearning_rate = 1e-5")
    result = project.run_pytest(*arguments)
    assert result.ret == 1
    result.stdout.fnmatch_lines_random(["*interpolation_rmse*", "*fit_seconds*"])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a host without a GPU")
def test_cuda_without_a_gpu_fails_before_any_fit(project):
    for function in (run, fit):
        with pytest.raises(SpecError, match="device: is 'cuda', but Torch .* finds no GPU"):
            function(TASK, "mlp", device="cuda")
        with pytest.raises(SpecError, match="device: should be 'cpu' or 'cuda'"):
            function(TASK, "mlp", device="gpu")
    project.write_file("a.approx.toml", SPEC)
    project.run_cli("run", "--device", "cuda").stderr.fnmatch_lines(["*device: is 'cuda', but*"])


def test_the_stacked_trainer_stands_alone_on_python_3_12(checkout):
    for path in ("backends/adapters/torch/stacked.py", "benchmarks/stacked_training.py"):
        tree = ast.parse(Path(checkout, path).read_text("utf-8"), feature_version=(3, 12))
        assert not any(node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))


def test_a_stacked_first_seed_has_its_formula_and_learning_curve():
    stacked, alone = (run_seeds(Mlp(hidden=[2], steps=60), timed_seeds=count) for count in (0, 4))
    values = [
        eval(comparison.case().formula, vars(np) | {"x": 0.3}) for comparison in (stacked, alone)
    ]
    assert values[0] == pytest.approx(values[1])
    curves = [
        comparison.plot_learning().axes[0].lines[0].get_ydata() for comparison in (stacked, alone)
    ]
    assert curves[0] == pytest.approx(curves[1])

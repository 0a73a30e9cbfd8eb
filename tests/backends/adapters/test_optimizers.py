"""L-BFGS on every backend, and `torch.optim` classes."""

import numpy as np
import pytest

from approxbench import Custom, Mlp, ModelError, SpecError, Task, fit, run
from approxbench.backends.neural.batches import BatchSchedule
from approxbench.core.expressions.parser import parse_formula

torch = pytest.importorskip("torch")

TASK = Task(target="sin(3*x)", train=(-1, 1), samples=62)
X_TEST = np.linspace(-1, 1, 25)[:, None]
BACKENDS = ("sklearn", "torch", "keras")


@pytest.mark.parametrize("target", ["sin(3*x)", {"a": "sin(3*x)", "b": "x^2", "c": "x"}], ids=str)
def test_lbfgs_takes_the_same_steps_on_every_backend(target):
    task, model = TASK.replace(target=target), Mlp(hidden=[6, 5], optimizer="lbfgs", epochs=15)
    first, *others = (fit(task, model, backend=backend).predict(X_TEST) for backend in BACKENDS)
    for predictions in others:
        np.testing.assert_allclose(predictions, first, atol=1e-9)


@pytest.mark.parametrize(("dtype", "max_rmse"), [("float64", 1e-3), ("float32", 5e-3)])
@pytest.mark.parametrize("backend", BACKENDS)
def test_lbfgs_converges_and_records_its_learning_curve(backend, dtype, max_rmse):
    model = Mlp(hidden=[10], optimizer="lbfgs", epochs=300, dtype=dtype)
    comparison = run(TASK, model, backends=backend, seeds=1, workers=0, progress=False)
    assert comparison.case().train_rmse < max_rmse
    curve = comparison.plot_learning().axes[0].lines[0].get_ydata()
    assert curve[0] > 10 * curve[-1] == pytest.approx(10 * comparison.case().train_rmse)


def build_module(inputs):
    return torch.nn.Sequential(torch.nn.Linear(inputs, 6), torch.nn.Tanh(), torch.nn.Linear(6, 1))


class IgnoresClosure(torch.optim.SGD):
    def step(self, closure=None):
        super().step()


class TakesNoClosure(torch.optim.SGD):
    def step(self):
        super().step()


class SharpnessAware(torch.optim.SGD):
    """Steps along the gradient at a perturbed point, so it needs gradients and then its closure."""

    def step(self, closure=None):
        offsets = {weight: 0.5 * weight.grad for weight in self.param_groups[0]["params"]}
        for weight, offset in offsets.items():
            weight.data += offset
        closure()
        for weight, offset in offsets.items():
            weight.data -= offset
        super().step()


@pytest.mark.parametrize(
    ("optimizer_class", "options"),
    [
        (torch.optim.RMSprop, {"momentum": 0.5}),
        (torch.optim.LBFGS, {"lr": 0.5, "max_iter": 3, "line_search_fn": "strong_wolfe"}),
        (IgnoresClosure, {}),
        (TakesNoClosure, {}),
        (SharpnessAware, {}),
    ],
)
def test_an_optimizer_class_matches_a_plain_loop(optimizer_class, options):
    model = Custom(
        backend="torch", build=build_module, optimizer=optimizer_class, optimizer_options=options,
        steps=8, batch_size=16, decay=0.1, standardize=False,
    )  # fmt: skip
    torch.manual_seed(0)
    network = build_module(1).double()
    optimizer = optimizer_class(network.parameters(), **{"lr": 0.01} | options)
    x, y = TASK.source.draw_samples(0).train
    (chunk,) = BatchSchedule(model, x, y[:, None], 0)
    for step, size in enumerate(chunk.batch_sizes):
        batch = torch.tensor(chunk.x[step, :size]), torch.tensor(chunk.y[step, :size])

        def closure(batch=batch):
            optimizer.zero_grad()
            (loss := torch.nn.functional.mse_loss(network(batch[0]), batch[1])).backward()
            return loss

        optimizer.param_groups[0]["lr"] = options.get("lr", 0.01) / (1 + 0.1 * step)
        closure()
        optimizer.step(*[] if optimizer_class is TakesNoClosure else [closure])
    expected = network(torch.tensor(X_TEST)).detach().numpy().ravel()
    np.testing.assert_allclose(fit(TASK, model).predict(X_TEST), expected, atol=1e-9)


def test_sgd_by_name_equals_the_built_in_sgd_with_weight_decay_and_a_log_input():
    task = Task(target="log(x)", train=(1e-3, 1), log="x", samples=40)
    model = Mlp(hidden=[4], steps=20, weight_decay=0.3, schedule="cosine", optimizer="sgd")
    expected = fit(task, model, backend="torch").predict([0.01, 0.5])
    actual = fit(task, model.replace(optimizer="torch.optim:SGD")).predict([0.01, 0.5])
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_a_spec_names_its_own_optimizer_and_skips_other_backends(project):
    project.write_file("mine.py", "import torch\nclass Fast(torch.optim.Adam): ...")
    project.write_file("a.approx.toml", """
        seeds = 1
        [use]
        tasks = ["line"]
        [model.net]
        kind = "mlp"
        steps = 100
        optimizer = "mine:Fast"
        optimizer_options = { betas = [0.8, 0.9] }
    """)  # fmt: skip
    project.run_pytest("--approx-out=out").assert_outcomes(passed=1, skipped=2)
    (settings,) = {
        str(case["model_settings"]) for case in project.read_json("out/results.json")["cases"]
    }
    assert "'optimizer': 'mine:Fast', 'optimizer_options': {'betas': [0.8, 0.9]}" in settings


def test_invalid_optimizers_are_rejected():
    with pytest.raises(SpecError, match="optimizer: should be 'adam', .* 'module:Class'"):
        Mlp(optimizer="rmsprop")
    with pytest.raises(SpecError, match="optimizer_options: applies only to an optimizer class"):
        Mlp(optimizer_options={"eps": 1})
    with pytest.raises(ModelError, match=r"must create a torch\.optim\.Optimizer"):
        fit(TASK, Mlp(optimizer=lambda weights: weights))


def test_a_skipped_case_gives_every_reason():
    model = Mlp(activation="snake", schedule="cosine", loss="smooth_l1")
    assert model.get_skip_reason("sklearn", 100, 1).split("; ") == [
        "scikit-learn has no Smooth L1 loss",
        "scikit-learn cannot change Adam's learning rate during training",
        "scikit-learn has no snake activation",
    ]


@pytest.mark.parametrize("activation", ["gelu", "silu", "leaky_relu"])
def test_the_formula_of_each_added_activation_matches_the_network(activation):
    fitted = fit(TASK, Mlp(hidden=[3], activation=activation, steps=20))
    values = parse_formula(fitted.formula())({"x": X_TEST[:, 0]})
    np.testing.assert_allclose(values, fitted.predict(X_TEST), atol=1e-12)

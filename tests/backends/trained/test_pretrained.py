import pickle
import time

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from approxbench import Custom, ModelError, Pretrained, SpecError, Task, fit, run

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": RNG.random(60), "b": RNG.random(60), "the kind": ["u", "v"] * 30})
TABLE["y"] = 3 * TABLE.a - TABLE.b + RNG.normal(0, 0.1, 60)
TASK = Task(data=TABLE, target="y", train={"a": (0, 1), "b": (0, 1)})
NOISE_RMSE = np.sqrt(np.mean((3 * TABLE.a - TABLE.b - TABLE.y) ** 2))


def run_case(model, task=TASK):
    return run(task, model, workers=0, progress=False).case()


def test_a_fitted_estimator_is_rejected_with_a_hint_to_use_pretrained_or_clone():
    constant_model = DummyRegressor(strategy="constant", constant=1e6).fit([[0, 0]], [0])
    for fitted in (
        constant_model,
        make_pipeline(StandardScaler(), Ridge()).fit([[0], [1]], [0, 1]),
    ):
        with pytest.raises(SpecError, match=r"already fitted.*Pretrained\(model\).*clone\(model\)"):
            fit(TASK, fitted)
    with pytest.raises(ModelError, match="already fitted"):
        fit(TASK, Custom(backend="sklearn", build=lambda inputs: constant_model))
    assert run_case(Pretrained(constant_model)).interpolation_rmse == pytest.approx(1e6)


def test_run_predicts_each_row_once_and_fit_predicts_two_rows():
    task = TASK.replace(data=pd.concat([TABLE] * 1000))
    row_counts = []
    model = Pretrained(lambda x: row_counts.append(len(x)) or 3 * x[:, 0] - x[:, 1])
    fit(task, model)
    assert sum(row_counts) == 2
    case = run_case(model, task)
    assert 60_000 < sum(row_counts) < 90_000  # figure data needs extra predictions
    assert case.train_rmse == case.interpolation_rmse == pytest.approx(NOISE_RMSE)


def test_each_model_type_is_scored_in_one_run_on_all_rows_and_is_not_modified(tmp_path):
    import keras
    import torch

    module = torch.nn.Sequential(torch.nn.Linear(2, 1, bias=False), torch.nn.Dropout(0.5))
    module[0].weight.data = torch.tensor([[3.0, -1.0]])
    network = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, use_bias=False)])
    network.set_weights([np.array([[3.0], [-1.0]])])
    swapped = LinearRegression().fit(TABLE[["b", "a"]], 3 * TABLE.a - TABLE.b)
    joblib.dump(swapped, tmp_path / "m.joblib")
    network.save(tmp_path / "m.keras")
    for model in (module, network, swapped, lambda x: x @ [3, -1], *tmp_path.iterdir()):
        case = run_case(Pretrained(model))
        assert (len(case.runs), case.fit_seconds) == (1, None)
        assert case.interpolation_rmse == pytest.approx(NOISE_RMSE, rel=1e-5)
    assert (module.training, module[0].weight.dtype) == (True, torch.float32)


def test_without_a_test_table_the_report_notes_possible_leakage_and_omits_highlighting():
    models = {"pretrained": Pretrained(lambda x: x @ [3, -1]), "baseline": "knn"}
    text = run(TASK, models, workers=0, progress=False).to_markdown()
    assert "pretrained is scored on every in-range row, and may have seen them" in text
    assert "**" not in next(line for line in text.splitlines() if line.startswith("| pretrained"))
    comparison = run(
        TASK.replace(data=TABLE[:40], test=TABLE[40:]), models, workers=0, progress=False
    )
    assert "may have seen" not in comparison.to_markdown()


def save_onnx(path, nodes, inputs, outputs, *, external_data=False, **constants):
    """Save a graph. `inputs` and `outputs` map a name to its (dtype, shape)."""
    import onnx
    from onnx import helper, numpy_helper

    def make_value_infos(tensors):
        return [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
            )
            for name, (dtype, shape) in tensors.items()
        ]

    graph = helper.make_graph(
        [helper.make_node(*node[:3], **dict(*node[3:])) for node in nodes],
        "test",
        make_value_infos(inputs),
        make_value_infos(outputs),
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    onnx.save(
        helper.make_model(graph, opset_imports=opsets, ir_version=8),
        path,
        save_as_external_data=external_data,
        location="weights.data",
        size_threshold=0,
    )
    return path


def save_linear_onnx(path, model, nodes=(), inputs=None, **constants):
    """Save a fitted linear model that takes `X`, which `nodes` may compute from `inputs`."""
    return save_onnx(
        path,
        [*nodes, ("Gemm", ["X", "weights", "bias"], ["variable"])],
        inputs or {"X": ("float32", [None, len(model.coef_)])},
        {"variable": ("float32", [None, 1])},
        weights=np.float32(model.coef_)[:, None],
        bias=np.float32([model.intercept_]),
        **constants,
    )


def test_an_onnx_pipeline_gets_its_columns_by_name(tmp_path):
    x = TABLE[["b", "the kind", "a"]].astype({"a": "float32", "b": "float32", "the kind": object})
    columns = make_column_transformer((OneHotEncoder(), ["the kind"]), remainder="passthrough")
    model = make_pipeline(columns, Ridge()).fit(x, TABLE.y)
    encoder = {"domain": "ai.onnx.ml", "cats_strings": ["u", "v"]}
    nodes = [
        ("OneHotEncoder", ["the_kind"], ["encoded"], encoder),
        ("Flatten", ["encoded"], ["indicators"]),
        ("Concat", ["indicators", "b", "a"], ["X"], {"axis": 1}),
    ]
    numeric_spec = "float32", [None, 1]
    inputs = {"b": numeric_spec, "the_kind": (object, [None, 1]), "a": numeric_spec}
    save_linear_onnx(tmp_path / "m.onnx", model[-1], nodes, inputs)
    task = Task(data=TABLE, inputs=["a", "b", "the kind"], target="y")
    expected = run_case(Pretrained(model), task).interpolation_rmse
    assert run_case(Pretrained(tmp_path / "m.onnx"), task).interpolation_rmse == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.no_workers
def test_the_gate_fails_for_a_worse_onnx_file_and_passes_for_an_unchanged_one(project):
    def export_model(alpha):
        save_linear_onnx(project.path / "model.onnx", Ridge(alpha).fit(TABLE[["a", "b"]], TABLE.y))

    TABLE.to_parquet("rows.parquet")
    task = '[task.t]\ndata = "rows.parquet"\ninputs = ["a", "b"]\ntarget = "y"\n'
    project.write_spec(task=task, tail='[model.shipped]\nkind = "pretrained"\nfile = "model.onnx"')
    gate_options = ("--approx-baseline=base.json", "--approx-out=out")
    export_model(0.01)
    project.run_pytest(*gate_options, "--approx-update").assert_outcomes(passed=1)
    project.run_pytest(*gate_options, "--approx-require-time").assert_outcomes(passed=1)
    export_model(1)
    project.run_pytest(*gate_options).stdout.fnmatch_lines(
        ["*interpolation_rmse got worse*", "*content: * -> *"]
    )
    assert project.run_cli("compare", "base.json", "out").ret == 1


LIFT_DRAG_TABLE = TABLE.assign(lift=TABLE.a + TABLE.b, drag=10 * TABLE.a - TABLE.b)
DRAG_TASK = Task(data=LIFT_DRAG_TABLE, inputs=["a", "b"], target="drag")
DRAG_LIFT_TASK = DRAG_TASK.replace(target=["drag", "lift"])
COLUMN_SPEC = "float64", [None, 1]


def compute_errors(model, task=DRAG_TASK):
    return [case.interpolation_rmse for case in run(task, Pretrained(model), progress=False).cases]


def assert_exact(model, task=DRAG_TASK, tolerance=1e-5):
    assert compute_errors(model, task) == pytest.approx(
        [0] * len(task.source.outputs), abs=tolerance
    )


@pytest.mark.parametrize("names", [["B", "A"], ["b (m)", "a [s]"], ["_b", "a"]])
def test_estimator_inputs_bind_by_normalized_name(names):
    model = LinearRegression().fit(
        LIFT_DRAG_TABLE[["b", "a"]].set_axis(names, axis=1), LIFT_DRAG_TABLE.drag
    )
    assert_exact(model)
    assert_exact(model.predict, Task(target="10*a - b", train=(0, 1)))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["p", "q"], r"'p' has no match.*\['p', 'q'\].*\['a', 'b'\]"),
        (["A", "a_"], "no unique match"),
    ],
)
def test_unmatched_inputs_raise_an_error_that_lists_model_and_task_names(names, message):
    model = LinearRegression().fit(
        LIFT_DRAG_TABLE[["b", "a"]].set_axis(names, axis=1), LIFT_DRAG_TABLE.drag
    )
    with pytest.raises(ModelError, match=message):
        fit(DRAG_TASK, Pretrained(model))


def test_a_returned_dataframe_binds_by_name():
    def predict(x):
        return pd.DataFrame({"Lift": x.a + x.b, "extra": 0, "drag": 10 * x.a - x.b})

    for task in (DRAG_TASK, DRAG_LIFT_TASK):
        assert_exact(predict, task)
        assert run_case(Custom(train=lambda x, y, seed: predict), task).status == "ok"
    fitted = fit(DRAG_LIFT_TASK, Custom(train=lambda x, y, seed: predict))
    assert fitted.predict({"a": 1, "b": 2}).tolist() == [[8, 3]]
    with pytest.raises(ModelError, match=r"outputs are \['Lift', 'extra'\].* \['drag', 'lift'\]"):
        fit(DRAG_LIFT_TASK, Pretrained(lambda x: predict(x)[["Lift", "extra"]]))


def test_a_fitted_model_binds_its_inputs_and_outputs_by_name():
    formulas = {"lift": "a + b", "drag": "10*a - b"}
    fitted = fit(Task(target=formulas, train={"b": (0, 1), "a": (0, 1)}), "poly")
    for task in (
        DRAG_TASK,
        DRAG_LIFT_TASK,
        Task(data=LIFT_DRAG_TABLE, target="drag", train={"a": (0, 1), "b": (0, 1)}),
    ):
        assert_exact(fitted, task)
        assert_exact(fitted.predict, task)
    with pytest.raises(ModelError, match=r"outputs are \['drag'\].*\['lift'\]"):
        fit(DRAG_TASK.replace(target="lift"), Pretrained(fit(DRAG_TASK, "poly")))


def test_onnx_outputs_bind_by_name(tmp_path):
    nodes = [("MatMul", ["X", f"w_{name}"], [name]) for name in ("lift", "drag")]
    weights = {"w_lift": [[1.0], [1.0]], "w_drag": [[10.0], [-1.0]]}
    inputs, outputs = {"X": ("float64", [None, 2])}, {"lift": COLUMN_SPEC, "drag": COLUMN_SPEC}
    path = save_onnx(tmp_path / "m.onnx", nodes, inputs, outputs, **weights)
    assert_exact(path)
    assert_exact(path, DRAG_LIFT_TASK)
    with pytest.raises(ModelError, match=r"outputs are \['lift', 'drag'\].*\['y'\]"):
        fit(DRAG_TASK.replace(target="y"), Pretrained(path))


def save_identity_onnx(path, name, dtype="float64", shape=(None,)):
    node = "Cast", [name], ["out"], {"to": 11}
    return save_onnx(path, [node], {name: (dtype, shape)}, {"out": ("float64", shape)})


@pytest.mark.parametrize("shape", [[None], [None, 1], [7], [1, 1]])
def test_a_single_column_onnx_input_binds_by_name(tmp_path, shape):
    table = pd.DataFrame(
        {"a": LIFT_DRAG_TABLE.a, "1stFlrSF": LIFT_DRAG_TABLE.b, "y": LIFT_DRAG_TABLE.b}
    )
    task = Task(data=table, inputs=["a", "1stFlrSF"], target="y")
    assert_exact(save_identity_onnx(tmp_path / "m.onnx", "_1stFlrSF", shape=shape), task)
    with pytest.raises(ModelError, match="'other' has no match"):
        fit(task, Pretrained(save_identity_onnx(tmp_path / "m.onnx", "other", shape=shape)))


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        ([1.0, np.nan] * 3, "int64", "is int64, but column 'a' holds nan"),
        ([1.5, 2.5] * 3, "int64", "holds [12].5"),
        (pd.date_range("2020", periods=6), "float32", "column 'a' holds dates"),
        (list("uvuvuv"), "float32", "column 'a' holds categories"),
    ],
)
def test_a_value_that_the_onnx_input_dtype_cannot_represent_is_an_error(
    tmp_path, values, dtype, message
):
    task = Task(data={"a": values, "b": range(6), "y": range(6)}, inputs=["a", "b"], target="y")
    with pytest.warns(UserWarning, match=message):
        compute_errors(save_identity_onnx(tmp_path / "m.onnx", "a", dtype), task)


def test_onnx_takes_nullable_columns_and_unbatched_inputs(tmp_path):
    nodes = [("MatMul", ["X", "w"], ["y"])]
    signature = {"X": ("float64", [2])}, {"y": ("float64", [1])}
    path = save_onnx(tmp_path / "m.onnx", nodes, *signature, w=[[10.0], [-1.0]])
    assert_exact(path)
    table = pd.DataFrame({"a": pd.array([1, None, 3, 4], "Int64"), "b": 0.0, "drag": 0.0})
    predictions = fit(DRAG_TASK.replace(data=table), Pretrained(path)).predict(table)
    np.testing.assert_array_equal(predictions, [10, np.nan, 30, 40])


def test_onnx_external_data_is_read_from_the_model_directory_and_fingerprinted(
    tmp_path, monkeypatch
):
    def save_model(directory, gain):
        directory.mkdir()
        signature = {"X": ("float64", [None, 2])}, {"y": COLUMN_SPEC}
        nodes, weights = [("MatMul", ["X", "w"], ["y"])], [[gain], [-1.0]]
        return save_onnx(directory / "m.onnx", nodes, *signature, external_data=True, w=weights)

    correct_path, incorrect_path = (
        save_model(tmp_path / "correct", 10.0),
        save_model(tmp_path / "incorrect", 5.0),
    )
    assert correct_path.read_bytes() == incorrect_path.read_bytes()
    assert Pretrained(correct_path).to_config() != Pretrained(incorrect_path).to_config()
    monkeypatch.chdir(incorrect_path.parent)
    assert_exact(correct_path)
    pickled_model = pickle.dumps(fit(DRAG_TASK, Pretrained(correct_path)))
    (correct_path.parent / "weights.data").unlink()
    assert pickle.loads(pickled_model).predict({"a": 1, "b": 2}) == pytest.approx([8])
    with pytest.raises(SpecError, match="cannot be read.*weights.data"):
        Pretrained(correct_path)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_each_torch_calling_convention_is_supported():
    import torch
    from torch import nn

    class Drag(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(2, 1, bias=False)
            self.linear.weight.data = torch.tensor([[10.0, -1.0]])

        def forward(self, x):
            return self.linear(x)

    class Scaled(Drag):
        def forward(self, x):
            return self.linear(x) / 100

    class PredictsArrays(Scaled):
        def predict(self, x):
            return 100 * self(torch.from_numpy(x[:, :2]).float()).numpy()

    class PredictsTensors(Scaled):
        def predict(self, x):
            return 100 * self(x)

    class HasExtraState(Drag):
        def get_extra_state(self):
            return {"version": 1}

    with_buffer, parametrized, hooked = Drag(), Drag(), Drag()
    with_buffer.register_buffer("statistics", torch.zeros(2, dtype=torch.float64))
    nn.utils.parametrizations.weight_norm(parametrized.linear)
    nn.utils.weight_norm(hooked.linear)
    example, dynamic = (torch.ones(7, 2),), ({0: torch.export.Dim("batch")},)
    exported = torch.export.export(Drag(), example)
    modules = [PredictsArrays(), PredictsTensors(), HasExtraState(), with_buffer, parametrized]
    modules += [hooked, exported, exported.module()]
    modules += [torch.export.export(Drag(), example, dynamic_shapes=dynamic).module()]
    modules += [Drag().cuda()] if torch.cuda.is_available() else []
    for module in modules:
        assert_exact(module)
    for module, dtype in ((Drag(), "float32"), (Drag().bfloat16(), "bfloat16")):
        assert run_case(Pretrained(module), DRAG_TASK).runs[0]["dtype"] == dtype


def test_keras_inputs_and_outputs_bind_by_name_and_custom_layers_load(tmp_path):
    import keras

    @keras.saving.register_keras_serializable("tests")
    class Drag(keras.layers.Layer):
        def call(self, a, b):
            return 10 * a - b

    b, a = keras.Input((1,), name="b"), keras.Input((1,), name="A")
    lift, drag = keras.layers.Add(name="lift")([a, b]), Drag(name="drag")(a, b)
    list_model = keras.Model([b, a], [lift, drag])
    list_model.save(tmp_path / "m.keras")
    dict_model = keras.Model({"b": b, "A": a}, {"lift": lift, "drag": drag})
    for model in (list_model, dict_model, tmp_path / "m.keras"):
        assert_exact(model)
        assert_exact(model, DRAG_LIFT_TASK)


@pytest.mark.needs("keras", "torch")
def test_a_keras_model_on_torch_needs_no_tensorflow(project, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    project.write_file(
        "script.py",
        """
        import sys
        sys.modules["tensorflow"] = None
        import keras, numpy as np
        from approxbench import Pretrained, Task, run
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
        model.set_weights([np.array([[2.0]])])
        model.save("m.keras")
        for source in (model, "m.keras"):
            case = run(Task(target="2*x", train=(0, 1)), Pretrained(source)).case()
            assert case.interpolation_rmse < 1e-6
        """,
    )
    assert project.run_python("script.py", cold_start=True).ret == 0


def test_a_trained_model_that_hangs_times_out():
    with pytest.warns(UserWarning, match="took longer than 0.2 s"):
        comparison = run(
            DRAG_TASK, Pretrained(lambda x: time.sleep(60)), timeout=0.2, progress=False
        )
    assert comparison.case().status == "timeout"

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from approxbench import Mlp, SpecError, Task
from approxbench.backends.models.registry import KINDS
from approxbench.suite.spec import builtin
from approxbench.suite.spec.loading import load_spec

TASK_SPEC = '[task.t]\ntarget = "x"\ntrain = [0, 1]\n'
MLP_SPEC = TASK_SPEC + '[model.m]\nkind = "mlp"\n'


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text):
        path = tmp_path / "my.approx.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_spec(path, path.name)

    return write_and_load


def test_a_file_with_only_a_task_covers_all_three_backends(load_text):
    ids = [str(case.id) for case in load_text(TASK_SPEC)]
    assert ids == ["t/poly/sklearn", "t/mlp/sklearn", "t/mlp/torch", "t/mlp/keras"]


def test_a_byte_order_mark_and_crlf_do_not_change_fingerprints(load_text):
    crlf_cases = load_text(MLP_SPEC.replace("\n", "\r\n").encode("utf-8-sig"))
    expected = [case.task.fingerprint for case in load_text(MLP_SPEC)]
    assert [case.task.fingerprint for case in crlf_cases] == expected


def test_sweeps_make_one_definition_for_each_combination(load_text):
    cases = load_text(
        'backends = ["torch"]\n[task.r]\nbase = "runge"\nsweep.noise = [0, 0.1]\n'
        '[model.m]\nbase = "snake"\nepochs = 3\nsweep = { hidden = [[], [2, 2]], decay = [1] }\n'
    )
    assert [str(case.id) for case in cases] == [
        f"r(noise={noise})/m(hidden={hidden},decay=1)/torch"
        for noise in (0, 0.1)
        for hidden in ("[]", "[2,2]")
    ]
    assert (cases[3].task.noise, cases[3].model.hidden, cases[3].model.steps) == (0.1, (2, 2), None)


@pytest.mark.parametrize("key", ["params.width", "width"])
def test_a_custom_models_params_can_be_swept(load_text, tmp_path, key):
    (tmp_path / "user_model.py").write_text("raise ImportError('only a worker may import this')")
    model = (
        '[model.m]\nkind = "custom"\nbackend = "torch"\nbuild = "user_model:f"\nparams.depth = 1\n'
    )
    cases = load_text(f"{TASK_SPEC}{model}sweep.{key} = [2, 3]")
    assert [case.model.label for case in cases] == ["m(width=2)", "m(width=3)"]
    assert cases[1].model.params == {"depth": 1, "width": 3}


def test_use_selects_by_name_and_by_tag(load_text):
    cases = load_text('[use]\ntasks = ["runge"]\ntags = ["discontinuous"]\nmodels = ["gp"]')
    assert [str(case.id) for case in cases] == ["runge/gp/sklearn", "step/gp/sklearn"]


@pytest.mark.needs("torch", "keras")
def test_an_unsupported_setting_skips_the_backend_with_a_reason(load_text):
    reasons = [case.skip_reason for case in load_text(MLP_SPEC + 'loss = "smooth_l1"')]
    assert reasons == ["scikit-learn has no Smooth L1 loss", None, None]


@pytest.mark.parametrize("name", builtin.find_spec_paths())
def test_each_builtin_spec_loads(name):
    cases = load_spec(builtin.find_spec_paths()[name])
    assert len({case.id for case in cases}) == len(cases) > 0


INVALID_SPECS = [
    ("[task.t", "is not valid TOML.*end of document"),
    (TASK_SPEC + TASK_SPEC, "is not valid TOML.*twice"),
    (TASK_SPEC.encode("utf-16"), "is not UTF-8"),
    ("", "has no task"),
    ('[task]\ntarget = "x"', "task.target: each task needs a name"),
    ("seed = 3\n" + TASK_SPEC, "seed: unknown key; did you mean 'seeds'"),
    ("seeds = 0\n" + TASK_SPEC, "seeds: should be greater than or equal to 1; got 0"),
    ('backends = ["pytorch"]\n' + TASK_SPEC, "backends: should be 'sklearn', 'torch'"),
    (TASK_SPEC.replace("target", "traget"), "task.t.traget: unknown key; did you mean 'target'"),
    (TASK_SPEC.replace("[0, 1]", "[1, 0]"), r"task.t.train: the interval \[1, 0\] is reversed"),
    (TASK_SPEC.replace("[0, 1]", "{ y = [0, 1] }"), "task.t.train: gives no interval for .*'x'"),
    (TASK_SPEC.replace("[0, 1]", "[0, inf]"), "task.t.train: needs finite bounds"),
    (TASK_SPEC.replace('"x"', '"2x"'), r"task.t.target: .*write 2\*x"),
    (
        TASK_SPEC.replace('"x"', '"log(x)"'),
        "task.t.target: is not finite at x = 0, which is in train",
    ),
    (TASK_SPEC + "noise = -1", "task.t.noise: should be greater than or equal to 0"),
    (TASK_SPEC + "noise = nan", "task.t.noise: should be a finite number"),
    (TASK_SPEC + "extrapolate = [0.2, 1]", "task.t.extrapolate: lies inside the training region"),
    (TASK_SPEC + "samples = 1e9", "task.t.samples: should be less than or equal to 10000000"),
    (TASK_SPEC + "samples = true", "task.t.samples: should be a number"),
    (TASK_SPEC + "holdout = 0.1", "task.t.holdout: applies only with data"),
    (TASK_SPEC + "sweep.noise = 1", "task.t.sweep.noise: should be a list"),
    (
        TASK_SPEC + f"sweep = {{ noise = {[0] * 200}, samples = {[9] * 200} }}",
        "the limit is 10,000",
    ),
    (TASK_SPEC + '[use]\ntasks = ["rung"]', "use.tasks: .*did you mean 'runge'"),
    (TASK_SPEC.replace(".t]", ".runge]") + '[use]\ntasks = ["runge"]', "task.runge: .*same name"),
    (TASK_SPEC + '[model.m]\nkind = "mpl"', "model.m.kind: .*did you mean 'mlp'"),
    (TASK_SPEC + '[model.m]\nknid = "mlp"', "model.m.knid: .*did you mean 'kind'"),
    (TASK_SPEC + '[model.m]\nkind = "polynomial"\ndegree = "atuo"', "model.m.degree: .*'auto'"),
    (
        TASK_SPEC + '[model.m]\nkind = "custom"\ntrain = "nowhere:f"',
        "model.m.train: .*no nowhere.py",
    ),
    (MLP_SPEC + "learning_rte = 1", "model.m.learning_rte: .*did you mean 'learning_rate'"),
    (MLP_SPEC + "hidden = [99999, 99999]", "model.m.hidden: .*the limit is 2,000,000"),
    (MLP_SPEC + "epochs = 1\nsteps = 1", "model.m.steps: give epochs or steps"),
    (MLP_SPEC + '[[gate]]\nmodel = "z*"\nat_most.horizon = 1', r"gate\[1\]: matches no case"),
    (MLP_SPEC + "[[gate]]\nat_most.horizn = 1", r"gate\[1\].at_most.horizn: .*'horizon'"),
    (MLP_SPEC + "[gate]\nat_most.horizon = 1", "gate: .*double brackets"),
]


@pytest.mark.parametrize(
    ("text", "message"), INVALID_SPECS, ids=[message for _, message in INVALID_SPECS]
)
def test_invalid_spec_error_names_its_file_key_and_cause(load_text, text, message):
    with pytest.raises(SpecError, match=f"^my.approx.toml: .*{message}"):
        load_text(text)


def test_python_api_uses_the_same_validation():
    with pytest.raises(SpecError, match=r"^epoch: unknown key; did you mean 'epochs'\?$"):
        Mlp(epoch=3)


SCALARS = st.integers(-2, 5) | st.sampled_from([0.5, True, "x", "auto", "mlp", "a:b", ""])
VALUES = st.recursive(
    SCALARS,
    lambda children: st.lists(children, max_size=2) | st.dictionaries(st.just("x"), children),
    max_leaves=4,
)
KEY_PATHS = [
    *(("task.t", key) for key in (*Task.model_fields, "base", "sweep")),
    *((kind, key) for kind in ("mlp", "custom") for key in (*KINDS[kind].model_fields, "sweep")),
    *(("", key) for key in ("seeds", "backends", "use", "gate", "model", "use.tags")),
]


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(KEY_PATHS), VALUES)
def test_any_value_under_any_key_loads_or_raises_spec_error(load_text, key_path, value):
    table, key = key_path
    line = f"{key} = {json.dumps(value, separators=(', ', ' = '))}\n"
    task = "".join(row for row in TASK_SPEC.splitlines(True) if not row.startswith(f"{key} "))
    texts = {"": line + TASK_SPEC, "task.t": task + line}
    try:
        outcome = load_text(texts.get(table, f'{TASK_SPEC}[model.m]\nkind = "{table}"\n{line}'))[
            0
        ].id
    except SpecError as error:
        outcome = error.file
    assert str(outcome).startswith(("t/", "my.approx.toml"))


def test_wildcard_selects_only_the_catalogue_collection(tmp_path):
    def load_task_labels(path):
        return {case.task.label for case in load_spec(path)}

    spec_path = tmp_path / "a.approx.toml"
    spec_path.write_text('[use]\ntasks = ["*", "genz-*"]')
    counts = [
        len(load_task_labels(builtin.find_spec_paths()[name]))
        for name in ("catalogue", "engineering", "feynman")
    ]
    assert (counts, len(load_task_labels(spec_path))) == ([33, 22, 120], 33 + 6)

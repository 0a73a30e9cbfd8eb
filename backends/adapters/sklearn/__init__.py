"""The scikit-learn adapter."""

from typing import Any

import numpy as np
from sklearn.base import clone

from ....core.seeding import make_rng
from ....core.timer import Timer
from ...estimators.base import BuiltinRegressor
from ...interfaces import FitMetadata, FitRequest, FitResult, bind_outputs
from ...neural.lbfgs import LbfgsTrainer
from ...neural.training import Trainer, TrainingPlan
from ...registry import Adapter
from .mlp import SklearnObjective, SklearnTrainer

_THREAD_COUNT_PARAMS = ("n_jobs", "nthread", "num_threads", "thread_count")


class _SklearnAdapter(Adapter):
    def create_trainer(self, plan: TrainingPlan) -> Trainer:
        if plan.config.optimizer == "lbfgs":
            return LbfgsTrainer(plan, SklearnObjective(plan))
        return SklearnTrainer(plan)


ADAPTER = _SklearnAdapter()


def fit_estimator(template: Any, request: FitRequest) -> FitResult:
    """Fit a clone of the estimator `template`, seeded from `request.seed`."""
    estimator = clone(template, safe=False)
    params: dict[str, Any] = getattr(estimator, "get_params", dict)()
    # Each nested estimator gets a distinct seed, or an ensemble's members would be identical.
    if seed_keys := sorted(key for key in params if key.split("__")[-1] == "random_state"):
        rng = make_rng(request.seed, "nested seeds")
        seeds = [request.seed, *rng.integers(2**31 - 1, size=len(seed_keys) - 1).tolist()]
        # A deprecated parameter holds a sentinel string. Its estimator uses NumPy's global RNG.
        estimator.set_params(
            **{
                key: seed
                for key, seed in zip(seed_keys, seeds, strict=True)
                if not isinstance(params[key], str)
            }
        )
    thread_counts = [params[key] for key in params if key.split("__")[-1] in _THREAD_COUNT_PARAMS]
    metadata = FitMetadata(
        asks_for_threads=any(count not in (None, 0, 1) for count in thread_counts)
    )
    x, y = request.x.copy(), request.y.copy()  # other runs share the originals
    is_builtin = isinstance(estimator, BuiltinRegressor)
    if request.groups is not None and not is_builtin:
        _configure_group_cv(estimator, request)
    full_fit = request.full_fit and request.full_fit.native
    options = {"groups": request.groups, "full_fit": full_fit} if is_builtin else {}
    with Timer() as timer:
        estimator.fit(x, y, **options)
    if isinstance(estimator, BuiltinRegressor) and estimator.varying_columns_ is not None:
        return estimator.to_fit_result(timer.total)
    predictor = bind_outputs(estimator.predict, request.output_names)
    return FitResult(predictor, estimator, timer.total, _count_parameters(estimator), metadata)


def _configure_group_cv(estimator: Any, request: FitRequest) -> None:
    """Make the estimator's `cv` split by `request.groups`, unless it is a non-group splitter."""
    from sklearn.model_selection import GroupKFold

    for _, step in getattr(estimator, "steps", ()):
        _configure_group_cv(step, request)
    params = estimator.get_params(deep=False) if hasattr(estimator, "get_params") else {}
    needs_leave_one_out = params.get("store_cv_results") or params.get(
        "alpha_per_target"
    )  # RidgeCV
    cv = params.get("cv")
    if "cv" in params and not needs_leave_one_out and isinstance(cv, int | None):
        cv = GroupKFold(min(cv or 5, len(np.unique(request.groups))))
    if cv is not None and "Group" in type(cv).__name__:
        estimator.set_params(cv=list(cv.split(request.x, request.y, request.groups)))


def _count_parameters(estimator: Any) -> int | None:
    """Return the number of fitted coefficients of a linear model or an MLP, or else None."""
    attributes = vars(estimator.steps[-1][1] if hasattr(estimator, "named_steps") else estimator)
    if "coefs_" in attributes:
        return sum(
            np.size(values) for values in (*attributes["coefs_"], *attributes["intercepts_"])
        )
    if "coef_" in attributes:
        return int(np.size(attributes["coef_"])) + bool(attributes.get("fit_intercept"))
    return None

"""Benchmark function approximation across scikit-learn, Torch and Keras."""

# Exports are lazy, because pytest imports this package at every start, to load the plugin.
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .backends.conformance import check_model
    from .backends.models.auto import Auto
    from .backends.models.base import Model
    from .backends.models.boosting import Boosting
    from .backends.models.custom import Custom
    from .backends.models.forest import Forest
    from .backends.models.fourier import Fourier
    from .backends.models.gp import GaussianProcess
    from .backends.models.knn import Knn
    from .backends.models.mlp import Mlp
    from .backends.models.mlp_auto import MlpAuto
    from .backends.models.piecewise import Piecewise
    from .backends.models.polynomial import Polynomial
    from .backends.models.pretrained import Pretrained
    from .backends.models.rational import Rational
    from .backends.models.spline import Spline
    from .backends.models.svr import Svr
    from .backends.models.symbolic import Symbolic
    from .backends.models.tuned import Tuned
    from .backends.tags import ModelTags
    from .core.errors import Diverged, ModelError, ResultsError, SpecError
    from .suite.api.case_result import CaseResult
    from .suite.api.comparison import Comparison
    from .suite.api.fit import fit
    from .suite.api.fitted_model import FittedModel
    from .suite.api.run import run
    from .suite.gate_config import Gate
    from .suite.plugin.fixture import ApproxFit
    from .suite.tasks.task import Task

__all__ = [
    "ApproxFit", "Auto", "Boosting", "CaseResult", "Comparison", "Custom", "Diverged",
    "FittedModel", "Forest", "Fourier", "Gate", "GaussianProcess", "Knn", "Mlp", "MlpAuto", "Model",
    "ModelError", "ModelTags", "Piecewise", "Polynomial", "Pretrained", "Rational", "ResultsError",
    "SpecError", "Spline", "Svr", "Symbolic", "Task", "Tuned", "check_model", "fit", "run",
]  # fmt: skip

# Searched in this order, cheapest import first.
_EXPORT_MODULES = (
    "core.errors", "backends.models.base", "backends.models.registry", "backends.models.tuned",
    "suite.gate_config", "suite.tasks.task", "suite.api.comparison", "suite.api.fit",
    "suite.api.run", "backends.conformance", "suite.plugin.fixture",
)  # fmt: skip

if not TYPE_CHECKING:  # otherwise a type checker would accept any misspelled import

    def __getattr__(name: str) -> object:
        if name in __all__:
            for module_name in _EXPORT_MODULES:
                module = import_module(f".{module_name}", __name__)
                if (export := vars(module).get(name)) is not None:
                    return export
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__

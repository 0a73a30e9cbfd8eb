"""The training parameters, which have the same meaning on every backend."""

from collections.abc import Callable
from math import ceil
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from ...core.errors import SpecError
from ...core.imports import FunctionReference, is_function_reference
from ...core.settings import Config, NonNegativeFloat, PositiveFloat, PositiveInt
from ..interfaces import BackendName

DType = Literal["float64", "float32"]

DEFAULT_STEP_COUNT = 2000
MAX_LM_PARAMETERS = 2000
MAX_MATRIX_ELEMENTS = 50_000_000  # of a design matrix or a Jacobian: 400 MB

_FULL_BATCH_ITERATION_COUNTS: dict[object, int] = {"lm": 200, "lbfgs": 1000}  # the defaults

type OptimizerName = Literal["adam", "sgd", "lbfgs", "lm"]


def _coerce_optimizer(value: object) -> object:
    if is_function_reference(value):
        return FunctionReference.from_string(str(value), Path.cwd())
    if not callable(value) and value not in (names := get_args(OptimizerName.__value__)):
        raise SpecError(
            f"should be {', '.join(map(repr, names))}, 'module:Class' or a "
            f"torch.optim.Optimizer class; got {value!r:.80}"
        )
    return value


class TrainingConfig(Config):
    """The parameters for training a network.

    Parameters
    ----------
    optimizer : {"adam", "sgd", "lbfgs", "lm"}, "module:Class" or a class
        Adam, SGD without momentum, full-batch L-BFGS, or Levenberg-Marquardt. The last runs on
        Torch only, as does any `torch.optim.Optimizer`, such as "torch.optim:RMSprop".
    optimizer_options : dict
        Keyword arguments for an optimizer class. Its `lr` is `learning_rate` unless they set it.
    loss : {"mse", "smooth_l1"}
        The training loss. scikit-learn supports only "mse".
    learning_rate : float
        The initial learning rate.
    decay : float
        The rate at step t is `learning_rate / (1 + decay * t)`. On scikit-learn, not with Adam.
    schedule : {"constant", "cosine"}
        "cosine" also multiplies the rate by (1 + cos(pi t / T)) / 2. On scikit-learn, not with
        Adam.
    weight_decay : float
        Decoupled weight decay, as in AdamW, on all parameters. Not supported on scikit-learn.
    epochs : int, optional
        The number of passes over the data. For "lbfgs" and "lm", the number of iterations, by
        default 1,000 and 200.
    steps : int, optional
        The number of updates, regardless of the sample count. 2,000 if `epochs` is not set either.
    batch_size : int
        The maximum number of rows per update. An epoch's rows are divided evenly among its batches.
    standardize : bool
        Whether to scale the inputs and the target to zero mean and unit variance.
    dtype : {"float64", "float32"}, optional
        By default float64, unless a user-defined network can only compute in float32.
    """

    optimizer: Annotated[OptimizerName | Callable[..., Any], BeforeValidator(_coerce_optimizer)] = (
        "adam"
    )
    optimizer_options: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies it
    loss: Literal["mse", "smooth_l1"] = "mse"
    learning_rate: PositiveFloat = 0.01
    decay: NonNegativeFloat = 0.0
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: NonNegativeFloat = 0.0
    epochs: Annotated[PositiveInt, Field(le=1_000_000)] | None = None
    steps: Annotated[PositiveInt, Field(le=100_000_000)] | None = None
    batch_size: PositiveInt = 100
    standardize: bool = True
    dtype: DType | None = None

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        if self.epochs and self.steps:
            raise SpecError("give epochs or steps, not both", "steps")
        if self.optimizer_options and not callable(self.optimizer):
            raise SpecError(
                f"applies only to an optimizer class; got optimizer={self.optimizer!r}",
                "optimizer_options",
            )
        return self

    @property
    def has_rate_schedule(self) -> bool:
        """Whether the learning rate has a schedule."""
        return self.decay > 0 or self.schedule != "constant"

    @property
    def is_stackable(self) -> bool:
        """Whether the optimizer can train several seeds as one computation."""
        return self.optimizer in ("adam", "sgd")

    def count_steps(self, sample_count: int) -> int:
        """Return the number of updates in a fit to `sample_count` samples."""
        if self.optimizer in _FULL_BATCH_ITERATION_COUNTS:
            return self.epochs or self.steps or _FULL_BATCH_ITERATION_COUNTS[self.optimizer]
        if self.epochs:
            return self.epochs * ceil(sample_count / self.batch_size)
        return self.steps or DEFAULT_STEP_COUNT

    def list_skip_reasons(self, backend: BackendName) -> list[str]:
        """Return every reason that `backend` does not support these parameters."""
        is_sklearn, optimizer = backend == "sklearn", self.optimizer
        reasons = {
            "Levenberg-Marquardt runs on Torch only": optimizer == "lm" and backend != "torch",
            "Levenberg-Marquardt has no other loss, weight decay or rate schedule": (
                optimizer == "lm"
                and (self.loss != "mse" or self.weight_decay or self.has_rate_schedule)
            ),
            "L-BFGS has no weight decay or rate schedule": (
                optimizer == "lbfgs" and (self.weight_decay or self.has_rate_schedule)
            ),
            "an optimizer class runs on Torch only": callable(optimizer) and backend != "torch",
            "scikit-learn has no Smooth L1 loss": is_sklearn and self.loss == "smooth_l1",
            "scikit-learn has no decoupled weight decay": is_sklearn and self.weight_decay,
            "scikit-learn cannot change Adam's learning rate during training": (
                is_sklearn and optimizer == "adam" and self.has_rate_schedule
            ),
        }
        return [reason for reason, applies in reasons.items() if applies]


def get_lm_skip_reason(parameter_count: int, sample_count: int) -> str | None:
    """Return the reason that the problem is too large for Levenberg-Marquardt, or None."""
    if parameter_count > MAX_LM_PARAMETERS or parameter_count * sample_count > MAX_MATRIX_ELEMENTS:
        return (
            f"Levenberg-Marquardt is limited to {MAX_LM_PARAMETERS:,} parameters and to "
            f"{MAX_MATRIX_ELEMENTS:,} for parameters x samples; "
            f"this is {parameter_count:,} x {sample_count:,}"
        )
    return None

"""The `mlp` kind."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from ...core.errors import SpecError
from ...core.settings import OneOrMany, PositiveFloat, PositiveInt
from ..interfaces import BackendName, FitRequest, FitResult
from ..neural.mlp_architecture import Activation, MlpArchitecture
from ..neural.training import fit_network
from ..neural.training_config import TrainingConfig, get_lm_skip_reason
from ..registry import FRAMEWORKS
from ..tags import ModelTags
from .base import Model

MAX_PARAMETER_COUNT = 2_000_000

_SKLEARN_ACTIVATIONS = ("identity", "relu", "tanh", "sigmoid")


class Mlp(TrainingConfig, Model):
    """A fully connected network, which gives the same fit on all three frameworks.

    Weights are initialized Glorot-uniform, or as in SIREN for "sine". Each first-layer unit is
    centered on a random point of [-1, 1], and other biases start at zero.

    Parameters
    ----------
    hidden : list of int
        Layer widths; `[]` is a linear model. Up to 64 layers and 2,000,000 parameters.
    activation : str
        "tanh", "identity", "relu" or "sigmoid". Torch and Keras also have "gelu", "silu",
        "leaky_relu" (with a slope of 0.01), "sine", "snake" and "product". A "product" unit
        multiplies two linear maps of its input, so k layers make a polynomial of degree 2^k.
    frequency : float, optional
        The w of "sine", sin(w z), and of "snake", z + sin(w z)^2 / w. By default 30 and 1.

    Examples
    --------
    >>> from approxbench import Mlp, Task, fit
    >>> fitted = fit(Task(target="sin(x)", train=(0, 3), samples=200), Mlp(hidden=[10]))
    >>> print(fitted.predict([1.5]).round(1))
    [1.]
    """

    tags: ClassVar = ModelTags(backends=FRAMEWORKS, multi_output=True, input_scale="log")
    function_keys = ("optimizer",)
    optional_keys = ("optimizer_options",)
    search_space: ClassVar = {
        "hidden": [[16], [64], [16, 16], [32, 32], [16, 16, 16]],
        "learning_rate": {"low": 0.001, "high": 0.05, "log": True},
        "batch_size": [32, 100, 300],
    }

    hidden: Annotated[tuple[PositiveInt, ...], OneOrMany, Field(max_length=64)] = (32, 32)
    activation: Activation = "tanh"
    frequency: PositiveFloat | None = None

    @model_validator(mode="after")
    def _validate_architecture(self) -> Self:
        parameter_count = self._architecture.count_parameters(input_count=1)
        if parameter_count > MAX_PARAMETER_COUNT:
            raise SpecError(
                f"makes {parameter_count:,} parameters; the limit is {MAX_PARAMETER_COUNT:,}",
                "hidden",
            )
        if self.frequency and self.activation not in ("sine", "snake"):
            raise SpecError(
                f"applies to the sine and snake activations only; got {self.activation!r}",
                "frequency",
            )
        return self

    @property
    def _architecture(self) -> MlpArchitecture:
        omega = self.frequency or (30.0 if self.activation == "sine" else 1.0)
        return MlpArchitecture(self.hidden, self.activation, omega)

    def get_skip_reason(
        self, backend: BackendName, sample_count: int, input_count: int
    ) -> str | None:
        reasons: list[str | None] = [*self.list_skip_reasons(backend)]
        if backend == "sklearn" and self.activation not in _SKLEARN_ACTIVATIONS:
            reasons.append(f"scikit-learn has no {self.activation} activation")
        if self.optimizer == "lm":
            parameter_count = self._architecture.count_parameters(input_count)
            reasons.append(get_lm_skip_reason(parameter_count, sample_count))
        return "; ".join(filter(None, reasons)) or None

    @property
    def is_self_contained(self) -> bool:
        return super().is_self_contained and not callable(self.optimizer)

    def can_stack_seeds(self, backend: BackendName) -> bool:
        return backend == "torch" and self.is_stackable and type(self).fit is Mlp.fit

    def fit(self, request: FitRequest) -> FitResult:
        return fit_network(self, self._architecture, request)

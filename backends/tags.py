"""`ModelTags`: what a model declares that it supports."""

from dataclasses import dataclass
from math import inf
from typing import Literal

from ..core.errors import SpecError
from .registry import BACKENDS


@dataclass(frozen=True, kw_only=True)
class ModelTags:
    """What a model supports. A kind assigns one to `tags`, and `check_model` verifies it.

    If a model lacks a capability, a wrapper supplies it, or else the case is skipped.

    Attributes
    ----------
    backends : tuple of str
        The backends that can fit it. By default only "sklearn".
    max_samples : float
        A task with more training samples is skipped.
    max_inputs : float
        A task with more inputs, counted after one-hot encoding, is skipped.
    multi_output : bool
        One fit can predict several outputs. Otherwise it is fitted once for each.
    accepts_dataframe : bool
        It accepts a table's columns unchanged. Otherwise categories are one-hot encoded, and
        missing numbers are imputed.
    input_scale : {"raw", "log", "best"}, optional
        How it receives a `log` input: unchanged, as its logarithm, or whichever validates better.
        By default "raw" for your own kinds, and "log" for built-in ones.
    uses_category_effects : bool
        Above 100 indicator columns, the columns with the most categories are target-encoded.
    finds_formula : bool
        Its formula is a result, which the report prints.
    is_search : bool
        Each fit also fits candidate models.
    is_trained : bool
        It is scored without training, so no rows are reserved for training.
    needs_calling_process : bool
        It is a trained model that depends on state that a worker process lacks.

    Examples
    --------
    >>> from approxbench import Model, ModelTags
    >>> class Ridge(Model):
    ...     tags = ModelTags(multi_output=True, max_inputs=500)
    >>> Ridge().tags.multi_output
    True
    """

    backends: tuple[str, ...] = ("sklearn",)
    max_samples: float = inf
    max_inputs: float = inf
    multi_output: bool = False
    accepts_dataframe: bool = False
    input_scale: Literal["raw", "log", "best"] | None = None
    uses_category_effects: bool = False
    finds_formula: bool = False
    is_search: bool = False
    is_trained: bool = False
    needs_calling_process: bool = False

    def __post_init__(self) -> None:
        if not BACKENDS.keys() >= set(self.backends):
            message = f"should be a tuple of names from {list(BACKENDS)}; got {self.backends!r}"
            raise SpecError(message, "tags.backends")
        # Log scaling and category effects operate on encoded arrays.
        scales = (None, "raw") if self.accepts_dataframe else (None, "raw", "log", "best")
        if self.input_scale not in scales:
            raise SpecError(
                f"should be one of {scales} with accepts_dataframe={self.accepts_dataframe}; "
                f"got {self.input_scale!r}",
                "tags.input_scale",
            )

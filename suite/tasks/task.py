"""`Task`: the validated definition of what to approximate, from which a `Source` is built."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictStr, model_validator

from ...core.errors import SpecError, format_suggestion
from ...core.fingerprints import compute_fingerprint
from ...core.json_types import JsonObject
from ...core.log_transform import LogMask
from ...core.samples import HORIZON_TOLERANCE, ScoringOptions
from ...core.settings import (
    Config,
    Name,
    NonNegativeFloat,
    NonNegativeInt,
    Number,
    OneOrMany,
    PositiveFloat,
    PositiveInt,
)
from .function_loading import load_function_source
from .sampling import SamplingMethod
from .sources import Source

RegionLike = Any  # (low, high), a list of those, or a mapping from variables to either

_DATA_KEYS = {
    "inputs", "groups", "test", "missing", "columns", "sheet", "decimal", "date_format",
}  # fmt: skip
_FUNCTION_KEYS = {
    "noise", "relative_noise", "samples", "sampling", "test_samples", "bounds", "taylor",
    "budget", "cache", "parallel", "max_minutes",
}  # fmt: skip


def _validate_table(value: object) -> object:
    if not (value is None or isinstance(value, str | Path | Mapping) or hasattr(value, "iloc")):
        raise SpecError(f"should be a path, a DataFrame or a dict of arrays; got {value!r:.80}")
    return value


TableLike = Annotated[Any, BeforeValidator(_validate_table)]
NameTuple = Annotated[tuple[str, ...], OneOrMany]


class Task(Config):
    """An approximation problem: a target, its training and extrapolation regions, and noise.

    A region is `(low, high)` for every variable, a list of such intervals, or a dict that gives
    either for each variable.

    Parameters
    ----------
    target : str, callable, dict or list
        A formula, a function with one argument for each variable, "module:function", or a column
        of `data`. For several outputs: a dict of formulas, a function that returns a dict, or a
        list of columns.
    train : region
        The training region. With `data`, a dict by column, whose keys are the inputs unless
        `inputs` is given. In that case it is optional, and may select rows by any column.
    extrapolate : region, optional
        The extrapolation region. Its intersection with `train` is excluded. For a categorical
        column, a list of values.
    name : str, optional
        The name in tables. By default the target, or the data file's name.
    noise : float
        The standard deviation of Gaussian noise on the targets.
    relative_noise : float
        `noise` as a fraction of the standard deviation of the noise-free training targets.
    samples : int
        The number of training points. With a `budget`, their maximum number.
    sampling : {"uniform", "sobol", "grid"}
        "grid" is the largest full grid with at most `samples` points, in shuffled order.
    test_samples : int
        The number of scoring points in each of the training and extrapolation regions.
    horizon : bool
        Whether to measure the horizon. False skips the evaluation of its probe points.
    horizon_tolerance : float
        The error at which the horizon ends, in standard deviations of the target in range.
    interval : float, optional
        The nominal coverage, such as 0.9, of prediction intervals to score. It also enables the
        estimated horizon, and costs 5 to 25 refits per run, on subsets of the training rows.
    bounds : region, optional
        The region outside which the target is never evaluated.
    taylor : int or list of int
        Degrees of Taylor series about the center of `train`, where the target must be smooth.
        They are shown as reference rows.
    log : list of str
        Inputs that span orders of magnitude. They are sampled, scored and probed on a log scale.
    budget : int, optional
        The maximum number of target calls in one run or `fit`, over all seeds, models and outputs.
    cache : path, optional
        A CSV file that stores every call of a Python target.
    parallel : bool
        Whether to call a Python target in the workers, or on the cluster.
    max_minutes : float
        With no `budget` or `cache`, stop if a Python target's calls would take longer.
    data : path, DataFrame or dict of arrays, optional
        Measurements. A file is text, compressed or not, .parquet or .xlsx.
    inputs : list of str, optional
        With `data`, the input columns, of any type. A custom model receives them as a DataFrame.
    groups : str or list of str
        With `data`, the columns that identify a row's group. No split divides a group.
    test : path, DataFrame or dict of arrays, optional
        With `data`, a fixed test table, instead of `holdout`.
    holdout : float
        With `data` or a `budget`, the fraction of in-range rows that each seed holds out. 0 fits
        every row.
    missing : list, optional
        With `data`, additional markers of a missing value. If it is given, even as `[]`, words such
        as `NA` and `None` are ordinary categories unless it lists them.
    columns : list of str, optional
        With `data`, a name for every column of a file that has no usable header.
    sheet : str, optional
        With an .xlsx file, the sheet; by default the first that has the columns.
    decimal : {".", ","}, optional
        With `data`, the decimal separator, for numbers that are otherwise ambiguous.
    date_format : str, optional
        With `data`, a format such as "%d/%m/%Y", for dates that are otherwise ambiguous.
    tags : list of str
        Labels, by which `[use]` selects built-in tasks.
    citation : str, optional
        The publication that defines the task.
    our_ranges : list of str
        The regions of a built-in task that approxbench chose, rather than its `citation`.

    Examples
    --------
    >>> from approxbench import Task
    >>> Task(target="sin(3*x) * y", train=(-2, 2), extrapolate={"x": (2, 4)}).variables
    ('x', 'y')
    """

    target: Any
    train: RegionLike = None
    extrapolate: RegionLike = None
    name: Name | None = None

    noise: NonNegativeFloat = 0.0
    relative_noise: NonNegativeFloat = 0.0
    samples: Annotated[PositiveInt, Field(ge=2, le=10_000_000)] = 1000
    sampling: SamplingMethod = "uniform"
    test_samples: Annotated[PositiveInt, Field(ge=2, le=1_000_000)] = 2000
    horizon: bool = True
    horizon_tolerance: PositiveFloat = HORIZON_TOLERANCE
    interval: Annotated[PositiveFloat, Field(lt=1)] | None = None
    bounds: RegionLike = None
    taylor: Annotated[tuple[Annotated[NonNegativeInt, Field(le=20)], ...], OneOrMany] = ()
    log: NameTuple = ()

    budget: Annotated[PositiveInt, Field(ge=5, le=1_000_000)] | None = None
    cache: Path | None = None
    parallel: bool = False
    max_minutes: PositiveFloat = 10.0

    data: TableLike = None
    inputs: Annotated[NameTuple, Field(min_length=1)] | None = None
    groups: NameTuple = ()
    test: TableLike = None
    holdout: Annotated[NonNegativeFloat, Field(lt=1)] = 0.2
    missing: Annotated[tuple[StrictStr | Number, ...], OneOrMany] | None = None
    columns: Annotated[NameTuple, Field(min_length=1)] | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None

    tags: Annotated[tuple[str, ...], OneOrMany] = ()
    citation: str | None = None
    our_ranges: Annotated[tuple[str, ...], OneOrMany] = ()

    @model_validator(mode="after")
    def _validate_definition(self) -> Self:
        inapplicable_keys = _DATA_KEYS if self.data is None else _FUNCTION_KEYS
        if invalid_keys := inapplicable_keys & self.model_fields_set:
            raise SpecError(
                "applies only with data"
                if self.data is None
                else "does not apply to measured data",
                min(invalid_keys),
            )
        if self.data is None and not self.budget and "holdout" in self.model_fields_set:
            raise SpecError("applies only with data, or with a budget", "holdout")
        if self.budget and self.sampling == "grid":
            raise SpecError(
                "cannot be a grid under a budget, whose design must be nested", "sampling"
            )
        if self.train is None and self.inputs is None:
            raise SpecError(
                "is required" if self.data is None else "is required, unless inputs is given",
                "train",
            )
        if self.test is not None and "holdout" in self.model_fields_set:
            raise SpecError("give holdout or test, not both", "holdout")
        if self.noise and self.relative_noise:
            raise SpecError("give noise or relative_noise, not both", "relative_noise")
        self.source  # noqa: B018 - building the source validates the remaining keys
        return self

    @cached_property
    def label(self) -> str:
        """The name in tables."""
        if self.name:
            return self.name
        if isinstance(self.data, str | Path):
            return Path(self.data).stem
        return (
            self.source.family
            if self.data is None
            else ", ".join(self.source.outputs) or str(self.target)
        )

    @property
    def has_expensive_target(self) -> bool:
        """Whether the Python target is called one point at a time, and at most once per point."""
        return bool(self.budget or self.cache or self.parallel)

    @property
    def input_paths(self) -> list[Path]:
        """The paths of the files that the task reads."""
        return [
            Path(table)
            for table in (self.data, self.test, self.cache)
            if isinstance(table, str | Path)
        ]

    @property
    def variables(self) -> tuple[str, ...]:
        """The inputs, in the order of a model's columns."""
        return self.source.variables

    @cached_property
    def source(self) -> Source:
        """The provider of the task's samples."""
        if self.data is None:
            return load_function_source(self)
        from .tables.loading import load_table_source

        return load_table_source(self)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the definition. For a Python target, a run extends it with sampled values."""
        return compute_fingerprint(self.source.get_identity())

    @property
    def scoring(self) -> ScoringOptions:
        """The options that affect only scoring, and are therefore not in the fingerprint."""
        return ScoringOptions(self.interval, self.horizon_tolerance)

    def to_config(self) -> JsonObject:
        """Return the definition as results and baselines store it."""
        return self.source.to_config() | self.scoring.to_config()

    def build_log_mask(self, variables: Sequence[str]) -> LogMask:
        """Return whether `log` lists each of `variables`, or an empty tuple if `log` is empty."""
        for name in self.log:
            if name not in variables:
                raise SpecError(
                    f"{name!r} is not an input; {format_suggestion(name, variables)}", "log"
                )
        return tuple(name in self.log for name in variables) if self.log else ()

"""Building a `FunctionSource` from a `Task`: parsing and validating its target and regions.

`task` is annotated as `Any`, because importing `Task` here would create an import cycle.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.errors import SpecError, prefix_error_key
from ...core.expressions.expression import Expression
from ...core.expressions.operations import CONSTANTS
from ...core.expressions.parser import parse_formula
from ...core.imports import FunctionReference, is_function_reference
from .budget_design import build_design, split_design
from .function_source import FunctionSource
from .python_target import PythonTarget
from .regions import Region, parse_regions
from .sampling import compute_grid_side
from .targets import FormulaTarget, check_singularities
from .taylor import check_expandable

MAX_VALUE_COUNT = 50_000_000  # samples x variables


def load_function_source(task: Any) -> FunctionSource:
    """Return the source of a `Task` without `data`. Raise `SpecError` if `task` is invalid."""
    with prefix_error_key("target"):
        target = _parse_target(task)
    log_mask = task.build_log_mask(target.variables)
    regions = parse_regions(task.train, task.extrapolate, target.variables)
    bounds = Region.make_unbounded(target.variables)
    if task.bounds is not None:
        with prefix_error_key("bounds"):
            bounds = Region.from_config(task.bounds, target.variables, default=bounds)
    if isinstance(target, FormulaTarget):
        target = replace(target, log_mask=log_mask)
        if invalid_keys := {"cache", "parallel", "max_minutes"} & task.model_fields_set:
            raise SpecError("applies only to a Python target, not to a formula", min(invalid_keys))
    for key, region in zip(("train", "extrapolate"), filter(None, regions), strict=False):
        if not region.is_bounded:
            raise SpecError(f"needs finite bounds to be sampled; got {region}", key)
        if not region.to_log_scale(log_mask).is_bounded:
            raise SpecError(f"must be above zero for log={list(task.log)}; got {region}", key)
        if region.compute_difference(bounds):
            raise SpecError(f"must lie within bounds ({bounds}); got {region}", key)
        if isinstance(target, FormulaTarget):  # a Python target is too expensive to probe
            for index in range(len(target.formulas)):
                check_singularities(target.select_output(index), region.to_log_scale(log_mask), key)
    if isinstance(target, PythonTarget):
        target = target.calibrate_precision(regions[0])
    train = regions[0].to_log_scale(log_mask)
    extrapolate = regions[1] and regions[1].to_log_scale(log_mask)
    if task.taylor:
        with prefix_error_key("taylor"):
            check_expandable(target, train, max(task.taylor))
    return FunctionSource(
        train=train,
        extrapolate=extrapolate,
        sample_count=_resolve_sample_count(task, train, extrapolate),
        log_mask=log_mask,
        target=target,
        original_regions=regions,
        sampling=task.sampling,
        noise=task.noise,
        relative_noise=task.relative_noise,
        test_sample_count=task.test_samples,
        horizon_bounds=bounds.to_log_scale(log_mask) if task.horizon and not task.budget else None,
        budget=task.budget,
        holdout_fraction=task.holdout,
    )


def _parse_target(task: Any) -> FormulaTarget | PythonTarget:
    declared_variables = tuple(task.train) if isinstance(task.train, Mapping) else ()
    target = task.target
    if is_function_reference(target):
        target = FunctionReference.from_string(target, Path.cwd())
    if callable(target):
        return PythonTarget.from_callable(target, declared_variables)
    texts = target if isinstance(target, Mapping) else {"": target}
    if not (texts and all(isinstance(text, str) for text in (*texts, *texts.values()))):
        raise SpecError(f"should be a formula in quotes, or a function; got {target!r:.80}")
    if reserved_names := CONSTANTS.keys() & declared_variables:
        raise SpecError(
            f"{min(reserved_names)!r} is a constant, so train cannot make it a variable"
        )
    formulas = tuple(map(parse_formula, texts.values()))
    steps = tuple(step for formula in formulas for step in formula.steps)
    variables = tuple(dict.fromkeys([*declared_variables, *Expression(steps).variables]))
    return FormulaTarget(formulas, variables or ("x",), tuple(texts))


def _resolve_sample_count(task: Any, train: Region, extrapolate: Region | None) -> int:
    """Return the number of training points, which a budget or a grid may put below `samples`."""
    input_count = len(train.variables)
    for key in ("samples", "test_samples", "budget"):
        if (count := getattr(task, key) or 0) * input_count > MAX_VALUE_COUNT:
            raise SpecError(
                f"{count:,} x {input_count} variables = {count * input_count:,} values, above the "
                f"maximum of {MAX_VALUE_COUNT:,}",
                key,
            )
    if task.budget:
        max_train_count = task.samples if "samples" in task.model_fields_set else None
        in_range_count = len(build_design(train, extrapolate, task.budget)[0])
        return len(split_design(in_range_count, task.holdout, max_train_count, seed=0)[0])
    if task.sampling != "grid":
        return int(task.samples)
    if (side := compute_grid_side(task.samples, input_count)) < 2:
        raise SpecError(
            f"a grid in {input_count} variables needs {2**input_count:,} or more; "
            f"got {task.samples:,}",
            "samples",
        )
    return int(side**input_count)

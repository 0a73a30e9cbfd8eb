"""A formula or a Python function as a source of samples."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from ...core.arrays import Array, Function, Points
from ...core.horizon_probes import HorizonProbes, build_horizon_probes
from ...core.json_types import JsonObject
from ...core.samples import Samples
from ...core.seeding import make_rng
from .budget_design import build_design, split_design
from .python_target import PythonTarget
from .regions import Region
from .sampling import SamplingMethod, sample_scoring_points, sample_training_points
from .sources import Source
from .targets import FormulaTarget, require_finite

_MAX_CACHED_VALUE_COUNT = 100_000


@dataclass(frozen=True)
class FunctionSource(Source):
    """The source of a task whose target is a formula or a Python function."""

    target: FormulaTarget | PythonTarget
    original_regions: tuple[Region, Region | None]  # `train` and `extrapolate` before `log`
    sampling: SamplingMethod
    noise: float
    relative_noise: float
    test_sample_count: int
    horizon_bounds: Region | None  # None if the horizon is not measured
    budget: int | None = None
    holdout_fraction: float = 0.0  # of the in-range points of a budget's design

    @property
    def formula(self) -> FormulaTarget | None:
        return self.target if isinstance(self.target, FormulaTarget) else None

    @property
    def is_self_contained(self) -> bool:
        return self.formula is not None

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.formula.outputs if self.formula else ("",)

    def select_output(self, index: int) -> Source:
        return replace(self, target=self.formula.select_output(index)) if self.formula else self

    @property
    def target_name(self) -> str:
        return str(self.target)

    def draw_samples(self, seed: int) -> Samples:
        """Return the samples of a formula. Those of a Python target come from its `Simulation`."""
        value_count = (self.sample_count + 2 * self.test_sample_count) * len(self.variables)
        draw = _draw_samples_cached if value_count <= _MAX_CACHED_VALUE_COUNT else _draw_samples
        return draw(self, seed)

    def sample_point_sets(self, seed: int) -> list[Array]:
        """Return the training points, the in-range scoring points and any extrapolation points."""
        test_count = self.test_sample_count
        if self.budget:
            inside, outside = build_design(self.train, self.extrapolate, self.budget)
            train_indices, holdout_indices = split_design(
                len(inside), self.holdout_fraction, self.sample_count, seed
            )
            point_sets = [inside[train_indices], inside[holdout_indices[:test_count]]]
            return [*point_sets, outside[:test_count]] if self.extrapolate else point_sets
        scoring_rng = make_rng(seed, "scoring points")
        point_sets = [
            sample_training_points(
                self.train, self.sample_count, self.sampling, make_rng(seed, "samples")
            ),
            sample_scoring_points([self.train], test_count, scoring_rng),
        ]
        if self.extrapolate:
            parts = self.extrapolate.compute_difference(self.train)
            point_sets.append(sample_scoring_points(parts, test_count, scoring_rng))
        return point_sets

    def build_samples(
        self, point_sets: list[Array], values: list[Array], probes: HorizonProbes | None, seed: int
    ) -> Samples:
        """Return samples with noise, from the target's `values` at `point_sets`.

        Points at which the target failed, whose value is NaN, are dropped.
        """
        train, inside, outside = (
            _drop_failed_points(point_sets[i], values[i]) if i < len(point_sets) else None
            for i in range(3)
        )
        assert train
        noise_std = self.noise or self.relative_noise * train.y.std(axis=0)

        def add_noise(y: Array, purpose: str) -> Array:
            return make_rng(seed, purpose).normal(y, noise_std) if np.any(noise_std) else y

        return Samples(
            train=Points(train.x, add_noise(train.y, "noise")),
            inside=inside,
            holdout_y=add_noise(inside.y, "holdout noise") if inside else None,
            outside=outside,
            horizon_probes=probes,
            outside_y=add_noise(outside.y, "outside noise") if outside else None,
        )

    def build_horizon_probes(self, evaluate: Function, output_count: int) -> HorizonProbes | None:
        """Return the horizon probes, which do not depend on the seed, or None without a horizon."""
        if not (bounds := self.horizon_bounds):
            return None

        def evaluate_within_bounds(x: Array) -> Array:
            values = np.full((len(x), output_count), np.nan)
            if (is_allowed := bounds.contains_points(x)).any():
                values[is_allowed] = evaluate(x[is_allowed]).reshape(-1, output_count)
            return values if output_count > 1 else values[:, 0]

        low, high = self.train.low, self.train.high
        probes = build_horizon_probes(self.variables, low, high, evaluate_within_bounds)
        return replace(
            probes, starts_in_range=self.train.contains_points(probes.start_points.clip(low, high))
        )

    def list_probe_points(self) -> list[Array]:
        """Return the batches of points at which `build_horizon_probes` evaluates the target."""
        batches: list[Array] = []

        def record_batch(x: Array) -> Array:
            batches.append(x)
            return x[:, 0]

        self.build_horizon_probes(record_batch, output_count=1)
        return batches

    def count_calls(self, seed_count: int) -> int:
        """Return the number of points that `seed_count` seeds evaluate, without a budget."""
        per_seed_count = self.sample_count + self.test_sample_count * (2 if self.extrapolate else 1)
        return seed_count * per_seed_count + sum(map(len, self.list_probe_points()))

    def to_config(self) -> JsonObject:
        train, extrapolate = self.original_regions
        return super().to_config() | {
            "train": train.to_json_value(),
            "extrapolate": extrapolate.to_json_value() if extrapolate else None,
            "target": str(self.target),
            "samples": self.sample_count,
            "sampling": self.sampling,
            "noise": self.noise,
            "relative_noise": self.relative_noise,
            "test_samples": self.test_sample_count,
            "horizon_within": self.horizon_bounds.to_json_value() if self.horizon_bounds else None,
            **({"budget": self.budget, "holdout": self.holdout_fraction} if self.budget else {}),
        }

    def get_identity(self) -> JsonObject:
        # Round constants: once folded, their last bit may differ between math libraries.
        tokens: list[Any] = [
            f"{step:.13g}" if isinstance(step, float) else getattr(step, "name", step)
            for formula in (self.formula.formulas if self.formula else ())
            for step in formula.steps
        ]
        return self.to_config() | {"target": [*tokens, *filter(None, self.outputs)]}

    def format_description(self) -> str:
        train, extrapolate = self.original_regions
        noise = f"noise {self.noise:g}" if self.noise else "no noise"
        if self.relative_noise:
            noise = f"noise {self.relative_noise:g} of the target's spread"
        design = (
            f"of a design of {self.budget:,} calls" if self.budget else f"{self.sampling} samples"
        )
        if self.log_variables:
            design += f", even in the logarithm of {', '.join(self.log_variables)}"
        outside = (
            f" Extrapolation: {extrapolate}, outside the training region." if extrapolate else ""
        )
        return f"Training: {train}; {self.sample_count:,} {design}, {noise}.{outside}"


def _drop_failed_points(x: Array, y: Array) -> Points | None:
    """Return the points whose `y` is not NaN, or None if `x` is empty."""
    y = y[:, 0] if y.shape[1:] == (1,) else y
    is_valid = ~np.isnan(y if y.ndim == 1 else y[:, 0])
    points = Points(x, y) if is_valid.all() else Points(x[is_valid], y[is_valid])
    return points if len(x) else None


def _draw_samples(source: FunctionSource, seed: int) -> Samples:
    assert source.formula
    point_sets = source.sample_point_sets(seed)
    values = [source.formula(x) for x in point_sets]
    for x, y, key in zip(point_sets, values, ("train", "train", "extrapolate"), strict=False):
        if len(x):
            require_finite(source.to_original_scale(x), y, source.variables, key)
    return source.build_samples(point_sets, values, _build_formula_probes(source), seed)


@lru_cache(maxsize=4)
def _build_formula_probes(source: FunctionSource) -> HorizonProbes | None:
    assert source.formula
    return source.build_horizon_probes(source.formula, len(source.outputs))


# A worker runs consecutive jobs of the same task: one for each model and seed.
_draw_samples_cached = lru_cache(maxsize=20)(_draw_samples)

"""The candidate terms and factors that can extend an expression, evaluated at the rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations, product
from math import log
from typing import Any

import numpy as np

from ....core.arrays import Array
from .basis_functions import (
    ADDITIVE_FAMILIES,
    MULTIPLICATIVE_FAMILIES,
    BasisFamily,
    iter_localized_functions,
)
from .dataset import Dataset
from .expression_tree import Factor, Sum, Term

_MONOMIAL_COUNT, _ARGUMENT_COUNT, _SINUSOID_ARGUMENT_COUNT = 4000, 220, 90
_FREQUENCY_STEP = 0.5  # in radians per standard deviation of the argument


@dataclass(frozen=True)
class CandidateSet:
    """Candidates of one family, which are scored together."""

    name: str
    values: Array  # (candidates, rows); for multiplicative candidates, the log magnitudes
    penalties: Array  # approximate complexity penalties, for ranking
    # Takes an index. Returns a monomial's exponents, a sinusoid's argument, or else a `Factor`.
    build_candidate: Callable[[int], Any]
    # Takes an index, the maximum ratio between constants, and whether exponents may vary too.
    build_neighborhood: Callable[[int, float, bool], CandidateSet] | None = None

    @cached_property
    def squared_values(self) -> Array:
        return self.values**2

    @cached_property
    def sin_cos_products(self) -> Array:
        """Each sine times its cosine, for a sinusoid set, whose `values` are sines then cosines."""
        return np.asarray(np.multiply(*np.split(self.values, 2)))


@lru_cache(32)
def _enumerate_bounded_powers(lower: tuple[int, ...], upper: tuple[int, ...], count: int) -> Array:
    """Return about `count` exponent vectors between `lower` and `upper`, lowest degree first."""
    layers = [{(0,) * len(lower)}]
    while layers[-1] and sum(map(len, layers)) < count / 2 and len(layers) <= 12:
        layers.append({
            (*row[:axis], row[axis] + step, *row[axis + 1 :])
            for row in layers[-1]
            for axis, step in product(range(len(row)), (1, -1))
            if step * row[axis] >= 0 and lower[axis] <= row[axis] + step <= upper[axis]
        })  # fmt: skip
    ranked = [row for layer in layers for row in sorted(layer, key=lambda r: (-r.count(0), r))]
    return np.array(ranked[: 2 * count], dtype=np.float64)


def _compute_log_magnitude(values: Array) -> Array:
    return np.log(np.abs(values) + 1e-300)


class CandidateLibrary:
    """The candidate sets for `dataset`, each built on first use."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self.input_count = dataset, dataset.x.shape[1]
        self.zero_powers = (0.0,) * self.input_count
        self.unit_term = Term(1.0, self.zero_powers, is_fixed=True)
        self._use_fine_grid = self.input_count <= 2  # too slow with more inputs
        self._divisor_mask = (dataset.x != 0).all(axis=0) & (
            dataset.is_positive | self._use_fine_grid
        )
        self._continuous_axes = np.flatnonzero(dataset.is_continuous).tolist()
        self._powers = self._list_simplest_powers(
            12 if self.input_count == 1 else 5, _MONOMIAL_COUNT
        )

    @cached_property
    def monomials(self) -> CandidateSet:
        """The simplest monomials, including some with negative exponents."""
        return CandidateSet(
            "monomial",
            self._dataset.evaluate_monomials(self._powers),
            self._compute_penalties(self._powers),
            self._powers.__getitem__,
        )

    def get_polynomial_indices(self, degree: int) -> list[int]:
        """Return the indices in `monomials` of the terms of a full polynomial of `degree`."""
        is_nonnegative = (self._powers >= 0).all(axis=1)
        return np.flatnonzero(is_nonnegative & (self._powers.sum(axis=1) <= degree)).tolist()

    @cached_property
    def factors(self) -> list[CandidateSet]:
        """The candidates that can multiply a term."""
        return [
            self._build_initial_set(family, _compute_log_magnitude)
            for family in MULTIPLICATIVE_FAMILIES
        ] + _group_into_candidate_sets(self._localized_functions, "", _compute_log_magnitude)

    @cached_property
    def addends(self) -> list[CandidateSet]:
        """The candidates that can be added to a sum, other than `monomials`."""
        logs = []
        for powers in self._argument_powers[:40]:
            if self._dataset.is_positive[powers != 0].all() and next(filter(None, powers)) == 1:
                argument = (self.unit_term.multiply_by(1, powers),)
                values = powers @ self._dataset.log_abs_x
                logs += [
                    ("log", values**power, Factor("log", argument, power))
                    for power in ((1.0, 2.0, 3.0) if np.abs(powers).sum() == 1 else (1.0,))
                ]
        return [
            self._build_default_sinusoids(),
            *(self._build_initial_set(family, np.asarray) for family in ADDITIVE_FAMILIES),
            *_group_into_candidate_sets([*logs, *self._localized_functions], "+", np.asarray),
        ]

    def build_sinusoid_set(
        self, arguments: Sequence[Sum], values: Sequence[Array], max_frequency: float
    ) -> CandidateSet:
        """Return sinusoids of `arguments`, which evaluate to `values`, on a grid of frequencies.

        `max_frequency` is in radians per standard deviation of the argument.
        """
        grid = np.arange(
            _FREQUENCY_STEP, min(max_frequency, len(self._dataset.y) / 5), _FREQUENCY_STEP
        )
        frequencies = np.outer(1 / (np.std(values, axis=1) + 1e-300), grid)
        angles = (frequencies[:, :, None] * np.array(values)[:, None]).reshape(frequencies.size, -1)
        penalties = [
            self._compute_penalties(np.array([term.powers for term in argument])).sum()
            for argument in arguments
        ]
        return CandidateSet(
            "sinusoid",
            np.vstack([function(angles.astype(np.float32)) for function in (np.sin, np.cos)]),
            np.repeat(penalties, len(grid)) + 14,
            lambda index: tuple(
                term.multiply_by(frequencies.flat[index]) for term in arguments[index // len(grid)]
            ),
        )

    def _build_default_sinusoids(self) -> CandidateSet:
        """Return the sinusoids of simple monomials, and of differences of two inputs."""
        has_numerator = self._argument_powers.max(axis=1) > 0
        powers = self._argument_powers[has_numerator][:_SINUSOID_ARGUMENT_COUNT]
        pairs = list(combinations(self._continuous_axes, 2))
        arguments: list[Sum] = [
            *((Term(1.0, tuple(row)),) for row in powers.tolist()),
            *(
                (self._make_variable_term(i), self._make_variable_term(j).multiply_by(-1))
                for i, j in pairs
            ),
        ]
        values = [
            *self._dataset.evaluate_monomials(powers),
            *(self._dataset.x[:, i] - self._dataset.x[:, j] for i, j in pairs),
        ]
        return self.build_sinusoid_set(arguments, values, 40 if self._use_fine_grid else 9)

    @cached_property
    def _localized_functions(self) -> list[tuple[str, Array, Factor]]:
        return [
            candidate
            for axis in self._continuous_axes
            for candidate in iter_localized_functions(
                self._dataset.x[:, axis], self._make_variable_term(axis), self._use_fine_grid
            )
        ]

    @cached_property
    def _argument_powers(self) -> Array:
        """The exponents of the monomials that the initial scan tries as function arguments."""
        simplest = self._list_simplest_powers(1, _ARGUMENT_COUNT, self._dataset.is_continuous)[
            1:_ARGUMENT_COUNT
        ]
        # A function of a monomial resembles a power of it, so the power-law fit suggests arguments.
        exponents = self._dataset.power_law_exponents * self._dataset.free_exponent_mask
        hints = (
            np.round(np.outer([1, -1, 2, -2, 4, -4], exponents / (np.abs(exponents).max() or 1)))
            + 0.0
        )
        can_divide = ((hints >= 0) | self._divisor_mask).all(axis=1)
        return np.vstack([
            simplest,
            hints[(np.count_nonzero(hints, axis=1) > 2) & can_divide],
            2 * simplest[np.abs(simplest).sum(axis=1) <= 2][:30],
        ])  # fmt: skip

    def _build_initial_set(
        self, family: BasisFamily, transform: Callable[[Array], Array]
    ) -> CandidateSet:
        low, high, count = family.scale_grid
        scales = np.geomspace(low, high, count * (3 if self._use_fine_grid and low < high else 1))
        return self._build_family_set(
            family,
            transform,
            self._argument_powers[: family.argument_count],
            np.outer(family.signs, scales).ravel(),
        )

    def _build_family_set(
        self, family: BasisFamily, transform: Callable[[Array], Array], powers: Array, scales: Array
    ) -> CandidateSet:
        """Apply `family` to each monomial in `powers`, rescaled to each magnitude in `scales`."""
        monomials = self._dataset.evaluate_monomials(powers)
        magnitudes = (
            np.abs(monomials).max(axis=1) if family.has_pole else np.abs(monomials).mean(axis=1)
        )
        constants = scales / magnitudes[:, None]

        def build_candidate(index: int) -> Factor:
            return family.build_factor(
                Term(float(constants.flat[index]), tuple(powers[index // len(scales)].tolist()))
            )

        def build_neighborhood(index: int, ratio: float, vary_powers: bool) -> CandidateSet:
            center = powers[[index // len(scales)]]
            return self._build_family_set(
                family,
                transform,
                self._list_neighbor_powers(center) if vary_powers else center,
                scales[index % len(scales)] * ratio ** np.linspace(-1, 1, 3 if vary_powers else 15),
            )

        arguments = (constants[:, :, None] * monomials[:, None]).reshape(constants.size, -1)
        return CandidateSet(
            family.name,
            transform(family.function(arguments)),
            self._compute_penalties(powers).repeat(len(scales)) + family.penalty,
            build_candidate,
            build_neighborhood,
        )

    def _list_neighbor_powers(self, powers: Array) -> Array:
        """Return `powers`, and the valid vectors that differ from it by 1 in one exponent."""
        steps = np.eye(self.input_count)[self._continuous_axes]
        neighbors = powers + np.vstack([self.zero_powers, steps, -steps])
        return np.asarray(
            neighbors[neighbors.any(axis=1) & ((neighbors >= 0) | self._divisor_mask).all(axis=1)]
        )

    def _list_simplest_powers(self, max_power: int, count: int, input_mask: Any = True) -> Array:
        upper = np.where(self._dataset.is_continuous, max_power, 1) * input_mask
        lower = -upper * (self._divisor_mask & self._dataset.is_continuous)
        return _enumerate_bounded_powers(tuple(lower.tolist()), tuple(upper.tolist()), count)

    def _compute_penalties(self, powers: Array) -> Array:
        by_input = (powers != 0) * 1.5 * log(self.input_count) + np.abs(powers) + (powers < 0) / 2
        return np.asarray(by_input.sum(axis=1))

    def _make_variable_term(self, axis: int) -> Term:
        return Term(1.0, tuple(float(index == axis) for index in range(self.input_count)))


def _group_into_candidate_sets(
    candidates: Iterable[tuple[str, Array, Factor]],
    name_prefix: str,
    transform: Callable[[Array], Array],
) -> list[CandidateSet]:
    by_name: dict[str, list[tuple[Array, Factor]]] = {}
    for name, values, factor in candidates:
        by_name.setdefault(name_prefix + name, []).append((values, factor))
    return [
        CandidateSet(
            name,
            transform(np.array([values for values, _ in group])),
            np.full(len(group), 15.0),
            [factor for _, factor in group].__getitem__,
        )
        for name, group in by_name.items()
    ]

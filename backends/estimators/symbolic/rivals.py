"""Rival formulas: those that fit noisy data as well as the selected one, and differ outside."""

from collections.abc import Iterable, Iterator, Sequence
from math import log
from typing import NamedTuple

import numpy as np

from ....core.arrays import Array, compute_rms
from .candidate_library import CandidateLibrary
from .compiled_expression import CompiledExpression
from .constant_optimization import ConstantOptimizer
from .expression_tree import Factor, Sum, Term
from .input_transform import TransformedExpression
from .mutations import MutationGenerator

# The data rule out a formula whose deviance exceeds the selected one's by more than the first
# value. One whose score does by more than the second is too complex to be plausible.
_MAX_DEVIANCE_EXCESS, _MAX_SCORE_EXCESS = 6, 16
_MAX_RIVAL_COUNT = 8
_MUTATION_ROW_COUNT, _PROBE_COUNT = 200, 50
_PROBE_DISTANCE = 2  # in widths of the training range
_MIN_DISAGREEMENT = 0.1  # relative to the target's variation, in range or at the probes


class _RefittedExpression(NamedTuple):
    formula: TransformedExpression
    deviance: float
    score: float


def find_rivals(
    selected: TransformedExpression, candidates: Sequence[TransformedExpression], x: Array, y: Array
) -> tuple[TransformedExpression, ...]:
    """Return the best rivals of `selected`, among `candidates` and its own generalizations."""
    transform, expression = selected
    dataset = transform.build_dataset(x, y).take_rows(_MUTATION_ROW_COUNT)
    mutations: Iterable[Sum] = ()
    if dataset.is_continuous.any():
        mutations = MutationGenerator(
            expression, CompiledExpression(expression, dataset), CandidateLibrary(dataset), False
        ).propose_expressions()
    best = _refit_expression(selected, x, y)
    alternatives = [
        _refit_expression(selected, x, y, relax_exponents=True),
        *(_refit_expression(candidate, x, y) for candidate in candidates),
        *(_refit_expression(TransformedExpression(transform, form), x, y) for form in mutations),
    ]
    probes = [(points, best.formula.evaluate_points(points)) for points in _iter_side_probes(x)]
    rivals = [
        formula
        for formula, deviance, score in sorted(alternatives, key=lambda fit: fit.score)
        if deviance <= best.deviance + _MAX_DEVIANCE_EXCESS
        and score <= best.score + _MAX_SCORE_EXCESS
        and formula.transform.is_representable(formula.expression)
        and any(_is_different(formula.evaluate_points(z), values, y) for z, values in probes)
    ]
    return (*_iter_level_rivals(selected, x, y), *rivals)[:_MAX_RIVAL_COUNT]


def _iter_level_rivals(
    selected: TransformedExpression, x: Array, y: Array
) -> Iterator[TransformedExpression]:
    """Yield formulas that equal `selected` at the few levels of an input, and nowhere else."""
    transform, expression = selected
    dataset, zero_powers = transform.build_dataset(x, y), (0.0,) * x.shape[1]
    for axis in np.flatnonzero(~dataset.is_continuous).tolist():
        levels = np.unique(dataset.x[:, axis])
        if levels.tolist() == [0, 1]:  # an indicator has no other values
            continue
        variable = Term(1.0, tuple(np.eye(x.shape[1])[axis].tolist()))
        factors = tuple(
            Factor("", (variable, Term(-level, zero_powers))) for level in levels.tolist()
        )
        # One width past the last level, the added term is the target's standard deviation.
        scale = float(dataset.y.std() / np.prod(levels[-1] + np.ptp(levels) - levels))
        for sign in (1, -1):
            yield TransformedExpression(
                transform, (*expression, Term(sign * scale, zero_powers, factors))
            )


def _refit_expression(
    formula: TransformedExpression, x: Array, y: Array, *, relax_exponents: bool = False
) -> _RefittedExpression:
    """Fit the constants of `formula`. The deviance and score are on the target's original scale."""
    transform, expression = formula
    fit = ConstantOptimizer(transform.build_dataset(x, y), tolerance=1e-6).fit_constants(
        expression, 40, relax_exponents=relax_exponents
    )
    offset = 2 * len(y) * log(transform.target_scale)
    return _RefittedExpression(
        TransformedExpression(transform, fit.expression),
        len(y) * log(fit.sum_squared_error + 1e-300) + offset,
        fit.score + offset,
    )


def _iter_side_probes(x: Array) -> Iterator[Array]:
    """Yield points beyond each bound of each input. An input of one sign keeps that sign."""
    for axis, column in enumerate(x.T):
        low, high = column.min(), column.max()
        distance = _PROBE_DISTANCE * (high - low)
        for start, stop in (
            (low, max(low - distance, low / 2) if low >= 0 else low - distance),
            (high, min(high + distance, high / 2) if high <= 0 else high + distance),
        ):
            points = np.resize(x, (_PROBE_COUNT, x.shape[1]))
            points[:, axis] = np.linspace(start, stop, _PROBE_COUNT)
            yield points


def _is_different(values: Array, reference: Array, y: Array) -> bool:
    """Return whether `values` differ from `reference` where both are defined."""
    is_defined = ~np.isnan(values) & np.isfinite(reference)
    if not is_defined.any():
        return False
    scale = max(float(y.std()), compute_rms(reference[is_defined] - y.mean()))
    return compute_rms((values - reference)[is_defined]) > _MIN_DISAGREEMENT * scale

"""Best-first search over expressions, extending one candidate by one mutation at a time.

Almost any mutation improves a wrong expression slightly, whereas the true expression is short and
becomes exact in one step. So the search cycles through complexity bins, and expands the most
accurate candidate within the current bin's limit.
"""

from collections.abc import Hashable, Iterable
from itertools import cycle
from math import log

import numpy as np

from .candidate_library import CandidateLibrary
from .compiled_expression import CompiledExpression
from .constant_optimization import ConstantOptimizer, ScoredExpression
from .dataset import Dataset
from .expression_tree import (
    Factor,
    Sum,
    compute_complexity_penalty,
    compute_structure_key,
    count_free_exponents,
    count_free_parameters,
    is_simple_exponent,
    round_exponents,
    walk_terms,
)
from .mutations import MutationGenerator
from .simplification import simplify_expression

# The budget is in evaluations, so the result does not depend on the machine's speed.
_MAX_EVALUATION_COST = 400_000
_COMPLEXITY_BIN_WIDTH = 14  # in units of the complexity penalty
_BIN_SCHEDULE = (0, 1, 2, 3, 0, 1, 2, 4, 1, 2, 3, 5, 0, 1, 2, 3, 7)  # the bin of each iteration
_RETAINED_CHILD_COUNT, _RELAXED_CHILD_COUNT = 10, 4  # per expansion
_MAX_EXPANDABLE_TERMS = 14  # including nested terms


class BestFirstSearch:
    """The candidates found so far for `dataset`. `is_exact` is set once one fits exactly."""

    def __init__(self, dataset: Dataset, max_terms: int, effort: float) -> None:
        self.dataset, self._max_terms = dataset, max_terms
        self.library = CandidateLibrary(dataset)
        self._optimizer = ConstantOptimizer(dataset, tolerance=1e-3)
        # These three are indexed by `compute_structure_key`.
        self._best_by_structure: dict[Hashable, ScoredExpression] = {}
        self._frontier: dict[Hashable, tuple[ScoredExpression, float]] = {}  # with complexities
        self._pre_rounding_errors: dict[Hashable, float] = {}  # of the best fit rounded to each
        self._expanded: set[tuple[Hashable, bool]] = set()
        self._max_evaluation_cost = effort * _MAX_EVALUATION_COST
        self._bin_schedule = cycle(_BIN_SCHEDULE)
        self.is_exact = False

    @property
    def ranked_candidates(self) -> list[ScoredExpression]:
        """The candidates with at most `max_terms` terms, best first."""
        return sorted(
            (
                fit
                for fit in self._best_by_structure.values()
                if len(fit.expression) <= self._max_terms
            ),
            key=lambda fit: fit.score,
        )

    @property
    def is_finished(self) -> bool:
        """Whether a fit is exact, the budget is spent, or no candidate is left to expand."""
        return (
            self.is_exact
            or self._optimizer.evaluation_cost > self._max_evaluation_cost
            or not self._frontier
        )

    def add_without_fitting(self, expressions: Iterable[Sum]) -> None:
        """Add `expressions` unchanged. Pruning would drop inputs that a missing term masks."""
        for expression in expressions:
            error = CompiledExpression(expression, self.dataset).sum_squared_error
            self._record_candidate(
                ScoredExpression(expression, error, self.dataset.score(expression, error))
            )

    def fit_and_add(self, expressions: Iterable[Sum]) -> None:
        """Fit and add each of `expressions`, stopping at the first exact fit."""
        for expression in expressions:
            self._refine_and_record(self._optimizer.fit_constants(expression, 15))
            if self.is_exact:
                break

    def expand_next(self) -> None:
        """Remove the best candidate from the frontier, and add its mutations."""
        max_bin = next(self._bin_schedule)

        def compute_priority(key: Hashable) -> tuple[float, float]:
            fit, complexity = self._frontier[key]
            return (
                max(complexity // _COMPLEXITY_BIN_WIDTH - max_bin, 0),
                6 * log(fit.sum_squared_error) + complexity / 2,
            )

        key = min(self._frontier, key=compute_priority)
        parent, complexity = self._frontier.pop(key)
        # With one or two inputs, free exponents can approximate many curves, so simple exponents
        # stay fixed in the first expansion and are relaxed in the second. More inputs reverse that.
        has_simple_exponents = all(
            is_simple_exponent(power) for term in parent.expression for power in term.powers
        )
        relax_first = not has_simple_exponents or self.library.input_count > 2
        # Algebraically equivalent expressions have equal errors, and need only one expansion.
        equivalence_key = (
            key
            if count_free_parameters(parent.expression) == 1
            else (len(parent.expression), round(300 * log(parent.sum_squared_error)))
        )
        for relax_exponents in (relax_first, not (relax_first and has_simple_exponents)):
            if (equivalence_key, relax_exponents) not in self._expanded:
                self._expanded.add((equivalence_key, relax_exponents))
                self._frontier[key] = parent, complexity + _COMPLEXITY_BIN_WIDTH
                self._expand_candidate(parent, relax_exponents)
                break

    def _expand_candidate(self, parent: ScoredExpression, relax_exponents: bool) -> None:
        generator = MutationGenerator(
            parent.expression,
            CompiledExpression(parent.expression, self.dataset),
            self.library,
            relax_exponents,
        )
        children = []
        for expression in generator.propose_expressions():
            children.append(self._optimizer.fit_constants(expression, 12))
            if children[-1].sum_squared_error < 1e-4 * parent.sum_squared_error:
                self._refine_and_record(children[-1])
            if self.is_exact:
                return
        self._optimizer.evaluation_cost += generator.evaluation_cost
        # A mutation must reduce the error by slightly more than fitting noise would.
        max_error = parent.sum_squared_error * np.exp(-12 / len(self.dataset.y))
        children = sorted(
            (child for child in children if child.sum_squared_error < max_error),
            key=lambda child: child.score,
        )
        for rank, child in enumerate(children[:_RETAINED_CHILD_COUNT]):
            if not self.is_exact:
                self._refine_and_record(child)
            if not self.is_exact and rank < _RELAXED_CHILD_COUNT:
                relaxed = self._optimizer.fit_constants(child.expression, 14, relax_exponents=True)
                if relaxed.sum_squared_error < child.sum_squared_error / 2:
                    self._refine_and_record(relaxed)

    def _refine_and_record(self, fit: ScoredExpression) -> None:
        if fit.sum_squared_error < 1e-5 * len(self.dataset.y):  # it may be converging to zero
            fit = self._optimizer.fit_constants(fit.expression, 30)
        fit = self._optimizer.prune_and_round(fit, 8)
        self._record_candidate(fit)
        if len(fit.expression) == 2 and not count_free_exponents(fit.expression):
            # Add the sum as a single factor too, so that a mutation can multiply all of it.
            self.add_without_fitting(
                [(self.library.unit_term.multiply_by(1, None, Factor("", fit.expression)),)]
            )
        if not self.is_exact and fit.score < np.inf:
            rounded = simplify_expression(round_exponents(fit.expression), self.dataset.is_positive)
            key = compute_structure_key(rounded)
            # A structure can have several local minima, so retry it from a much better start.
            if fit.sum_squared_error < self._pre_rounding_errors.get(key, np.inf) / 4:
                self._pre_rounding_errors[key] = fit.sum_squared_error
                self._record_candidate(
                    self._optimizer.prune_and_round(self._optimizer.fit_constants(rounded, 12), 8)
                )

    def _record_candidate(self, fit: ScoredExpression) -> None:
        expression, error, score = fit
        key = compute_structure_key(expression)
        previous = self._best_by_structure.get(key)
        if score == np.inf or (previous and previous.score <= score):
            return
        self._best_by_structure[key] = fit
        needs_expansion = (
            not previous or key in self._frontier or error < previous.sum_squared_error / 2
        )
        if needs_expansion and sum(1 for _ in walk_terms(expression)) <= _MAX_EXPANDABLE_TERMS:
            self._frontier[key] = (
                fit._replace(sum_squared_error=error + 1e-300),  # its logarithm must be finite
                compute_complexity_penalty(expression, 4) + 4 * count_free_exponents(expression),
            )
        self.is_exact |= (
            self.dataset.is_exact_fit(expression, error) and len(expression) <= self._max_terms
        )

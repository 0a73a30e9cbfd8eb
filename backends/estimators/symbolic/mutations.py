"""Mutations that extend an expression by one term or factor, ranked by their estimated score.

The residuals are propagated back to each sum in the expression. Adding a term to that sum is then a
linear least-squares problem, and so is multiplying a term by a factor, after taking logarithms.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import atan2, hypot
from typing import NamedTuple

import numpy as np

from ....core.arrays import Array
from .candidate_library import CandidateLibrary, CandidateSet
from .compiled_expression import CompiledExpression
from .expression_tree import Factor, Sum, Term, compute_complexity_penalty, replace_subexpression
from .linalg import replace_non_finite, solve_scaled_least_squares
from .residual_projection import ResidualProjection

_MAX_BASE_TERMS = 4  # in each sum, this many of the largest terms are combined with candidates
_REFINED_MUTATION_COUNT, _PROPOSED_MUTATION_COUNT = 14, 12
# For each refinement step: the maximum ratio between constants, and whether exponents may vary.
_REFINEMENT_SCHEDULE = ((2.2, False), (1.4, True), (1.4, True), (1.1, False), (1.012, False))
_DIVERSITY_PENALTY = 30  # added to a mutation's score for each better one of the same family


class _MutationSite(NamedTuple):
    """A position in the expression where a candidate can be inserted."""

    projection: ResidualProjection
    weights: Array
    penalty: float
    build_expression: Callable[[CandidateSet, int], Sum]


class _Mutation(NamedTuple):
    estimated_score: float  # the predicted score after fitting, up to a constant
    site: _MutationSite
    candidate_set: CandidateSet
    candidate_index: int


class MutationGenerator:
    """Proposes mutations of `expression`. `evaluation_cost` counts the work.

    If `relax_exponents` is true, the exponents of the top-level terms may adapt to a candidate.
    """

    def __init__(
        self,
        expression: Sum,
        compiled: CompiledExpression,
        library: CandidateLibrary,
        relax_exponents: bool,
    ) -> None:
        self._expression, self._compiled = expression, compiled
        self._library, self._relax_exponents = library, relax_exponents
        self.evaluation_cost = 0.0
        free_mask = compiled.compute_free_mask(relax_exponents=False)
        if relax_exponents:
            relaxed = compiled.split_parameters(compiled.compute_free_mask(relax_exponents=True))[2]
            compiled.split_parameters(free_mask)[2][: len(expression)] |= relaxed[: len(expression)]
        self._jacobian = compiled.compute_jacobian(free_mask)

    def propose_expressions(self) -> Iterator[Sum]:
        """Return the best mutated expressions, whose parameters still need fitting."""
        mutations = _rank_with_diversity(self._iter_mutations())
        mutations[:_REFINED_MUTATION_COUNT] = map(
            self._refine_mutation, mutations[:_REFINED_MUTATION_COUNT]
        )
        return (
            mutation.site.build_expression(mutation.candidate_set, mutation.candidate_index)
            for mutation in _rank_with_diversity(mutations)[:_PROPOSED_MUTATION_COUNT]
        )

    def _iter_mutations(self) -> Iterator[_Mutation]:
        """Yield the best mutation for each pair of a site and a candidate set."""
        compiled, library = self._compiled, self._library
        # By term index: the secant slope over the tangent slope for the term's sum, and the
        # relative change in the term that would cancel the residuals.
        secant_ratios: dict[int, Array] = {}
        relative_changes: dict[int, Array] = {}
        for node_index, (_, terms, function, parent_index) in enumerate(compiled.nodes):
            secant_ratio = (
                secant_ratios[parent_index]
                * _compute_secant_ratio(
                    relative_changes[parent_index], function, compiled.powers[node_index]
                )
                if node_index
                else np.ones(len(compiled.residuals))
            )
            weights = replace_non_finite(compiled.adjoints[node_index] * secant_ratio)
            effects = weights * compiled.basis_values[terms] * compiled.coefficients[terms, None]
            for term_index, effect in enumerate(effects, terms.start):
                secant_ratios[term_index] = secant_ratio
                relative_changes[term_index] = compiled.residuals / effect
            base_indices = (
                np.argsort(-np.abs(effects).sum(axis=1))[:_MAX_BASE_TERMS] + terms.start
            ).tolist()

            addends = [
                library.monomials,
                *(library.addends if function != "sin" else ()),
                *(self._build_nested_sinusoids() if node_index == 0 else ()),
            ]
            for site in self._iter_addition_sites(node_index, base_indices, secant_ratio, weights):
                yield from (self._find_best_mutation(addend, site) for addend in addends)
            for term_index in base_indices if function != "sin" else ():
                log_ratio = _compute_secant_ratio(relative_changes[term_index], "exp", 1)
                log_weights = replace_non_finite(effects[term_index - terms.start] * log_ratio)
                site = _MutationSite(
                    ResidualProjection(
                        compiled.residuals, self._jacobian * secant_ratio * log_ratio
                    ),
                    log_weights,
                    0,
                    partial(self._insert_factor, node_index, term_index, log_weights),
                )
                yield from (self._find_best_mutation(factor, site) for factor in library.factors)

    def _find_best_mutation(self, candidates: CandidateSet, site: _MutationSite) -> _Mutation:
        self.evaluation_cost += candidates.values.size * (len(self._jacobian) + 20) / 100_000 + 6
        errors = (
            site.projection.estimate_sinusoid_errors(candidates, site.weights)
            if candidates.name == "sinusoid"
            else site.projection.estimate_errors(candidates, site.weights)
        )
        scores = self._compiled.dataset.effective_row_count * np.log(errors) + candidates.penalties
        best = int(scores.argmin())
        return _Mutation(scores[best] + site.penalty, site, candidates, best)

    def _refine_mutation(self, mutation: _Mutation) -> _Mutation:
        """Refine the candidate's argument by local search, so that scores discriminate better."""
        for ratio, vary_powers in _REFINEMENT_SCHEDULE:
            if build_neighborhood := mutation.candidate_set.build_neighborhood:
                mutation = self._find_best_mutation(
                    build_neighborhood(mutation.candidate_index, ratio, vary_powers), mutation.site
                )
        return mutation

    def _iter_addition_sites(
        self, node_index: int, base_indices: list[int], secant_ratio: Array, weights: Array
    ) -> Iterator[_MutationSite]:
        """Yield sites for a new term: a candidate alone, or times a term in `base_indices`."""
        compiled = self._compiled
        projection = ResidualProjection(compiled.residuals, self._jacobian * secant_ratio)
        bases = [(self._library.unit_term, np.ones(len(weights)))] + [
            (compiled.terms[index], compiled.basis_values[index])
            for index in base_indices
            if not compiled.terms[index].is_constant
        ]
        for term, values in bases:
            base_term = Term(1.0, term.powers, term.factors)
            yield _MutationSite(
                projection,
                weights * values,
                compute_complexity_penalty((base_term,), 4) / 2,
                partial(self._insert_term, node_index, weights, base_term, values),
            )

    def _build_nested_sinusoids(self) -> list[CandidateSet]:
        """Return sinusoids of the expression's existing factors, alone or times an input."""
        compiled, library = self._compiled, self._library
        arguments, values = [], []
        for node_index, node in enumerate(compiled.nodes[1:6], 1):
            factor = compiled.terms[node.parent_index].factors[node.path[-1]]
            for powers in np.vstack([library.zero_powers, np.eye(library.input_count)]):
                arguments.append((Term(1.0, tuple(powers.tolist()), (factor,)),))
                values.append(
                    compiled.base_values[node_index] ** factor.power
                    * compiled.dataset.evaluate_monomials(powers[None])[0]
                )
        return [library.build_sinusoid_set(arguments, values, max_frequency=5)] if arguments else []

    def _insert_term(
        self,
        node_index: int,
        weights: Array,
        base_term: Term,
        base_values: Array,
        candidates: CandidateSet,
        index: int,
    ) -> Sum:
        """Add `base_term` times candidate `index` to a sum, and update the sum's coefficients."""
        compiled, node = self._compiled, self._compiled.nodes[node_index]
        candidate = candidates.build_candidate(index)
        is_sinusoid = candidates.name == "sinusoid"
        rows = [index, index + len(candidates.penalties)] if is_sinusoid else [index]
        columns = np.vstack(
            [compiled.basis_values[node.term_slice], candidates.values[rows] * base_values]
        )
        steps = solve_scaled_least_squares(columns * weights, compiled.residuals).tolist()
        if is_sinusoid:
            argument = (*candidate, Term(atan2(steps[-1], steps[-2]), self._library.zero_powers))
            new_term = base_term.multiply_by(hypot(*steps[-2:]), None, Factor("sin", argument))
        elif isinstance(candidate, Factor):
            new_term = base_term.multiply_by(steps[-1], None, candidate)
        else:
            new_term = base_term.multiply_by(steps[-1], candidate)
        updated_terms = [
            Term(term.coefficient + step, term.powers, term.factors)
            for term, step in zip(compiled.terms[node.term_slice], steps, strict=False)
        ]
        return replace_subexpression(self._expression, node.path, (*updated_terms, new_term))

    def _insert_factor(
        self, node_index: int, term_index: int, weights: Array, candidates: CandidateSet, index: int
    ) -> Sum:
        """Multiply a term by candidate `index`, with its power from a log-linear fit."""
        compiled, dataset = self._compiled, self._compiled.dataset
        factor = candidates.build_candidate(index)
        free_axes = dataset.free_exponent_mask & self._relax_exponents
        columns = np.vstack(
            [np.ones(len(weights)), candidates.values[index], dataset.log_abs_x[free_axes]]
        )
        log_scale, power, *steps = solve_scaled_least_squares(
            columns * weights, compiled.residuals
        ).tolist()
        power *= factor.power
        exponents = np.zeros(len(free_axes))
        exponents[free_axes] = steps
        base = self._library.unit_term.multiply_by(1, None, factor._replace(power=1.0))
        is_negative = CompiledExpression((base,), dataset).sum_values[0] < 0
        if is_negative.all() and not factor.function:
            factor = factor._replace(
                argument=tuple(term.multiply_by(-1) for term in factor.argument)
            )
        elif factor.function not in ("", "exp") or is_negative.any():
            power = float(np.clip(round(power), -4, 4) or np.sign(power))
        sign = -1 if is_negative.all() and factor.function and power % 2 else 1
        terms = compiled.terms.copy()
        terms[term_index] = terms[term_index].multiply_by(
            sign * np.exp(log_scale), exponents, factor._replace(power=power)
        )
        path, term_slice, _, _ = compiled.nodes[node_index]
        return replace_subexpression(self._expression, path, tuple(terms[term_slice]))


def _rank_with_diversity(mutations: Iterable[_Mutation]) -> list[_Mutation]:
    """Sort the mutations that have finite scores, penalizing repeats of a family."""
    finite = (mutation for mutation in mutations if np.isfinite(mutation.estimated_score))
    family_counts, ranked = Counter[str](), []
    for mutation in sorted(finite, key=lambda mutation: mutation.estimated_score):
        penalty = _DIVERSITY_PENALTY * family_counts[mutation.candidate_set.name]
        ranked.append((mutation.estimated_score + penalty, mutation))
        family_counts[mutation.candidate_set.name] += 1
    return [mutation for _, mutation in sorted(ranked, key=lambda pair: pair[0])]


def _compute_secant_ratio(relative_change: Array, function: str, power: float) -> Array:
    """Return the secant slope over the tangent slope, for a factor's required `relative_change`."""
    if function == "exp":
        ratio = relative_change / np.log1p(relative_change)
    else:
        growth = 1 + relative_change
        root = np.sign(growth) ** (1 if power % 2 == 1 else 0.5) * np.abs(growth) ** (1 / power)
        ratio = relative_change / power / (root - 1)
    return np.where(np.isfinite(ratio) & (ratio != 0), ratio, 1)

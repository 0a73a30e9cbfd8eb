"""Stepwise regression: forward selection, then local search that removes and reselects terms."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from ...legendre import enumerate_powers
from .candidates import TermScorer
from .terms import BasisTerm, TermFit, TermFitter

# The budget is in fits, so the result does not depend on the machine's speed.
_MAX_FITS = 500
_SCAN_COST = 2  # in fits
_CANDIDATES_PER_STEP = 3
_MAX_DEGREE = 10
_MAX_MONOMIALS = 70


class StepwiseSearch:
    """A search for the best-scoring list of at most `max_terms` terms."""

    def __init__(self, fitter: TermFitter, max_terms: int) -> None:
        self._fitter, self._max_terms = fitter, max_terms
        self._scorer = TermScorer(fitter)
        # Selection always starts with it, or a sinusoid with a nonzero mean would be missed.
        self._constant_term = BasisTerm((0,) * len(fitter.x))
        self._visited: set[frozenset[tuple[object, ...]]] = set()

    def run(self) -> TermFit:
        """Return the best fit found within the budget."""
        best = self._run_forward_selection(self._fitter.fit([self._constant_term]))
        # Greedy selection fails where a sinusoid and powers of one input approximate each other.
        while self._has_remaining_budget:
            trials = (
                self._replace_terms(best, group) for group in _iter_removal_groups(best.terms)
            )
            if not (better := next((fit for fit in trials if fit.score < best.score - 0.5), None)):
                break
            best = better
        return best

    @property
    def _has_remaining_budget(self) -> bool:
        return self._fitter.fit_count < _MAX_FITS

    def _replace_terms(self, fit: TermFit, removed: Sequence[BasisTerm]) -> TermFit:
        if not self._has_remaining_budget:
            return fit
        retained = dict.fromkeys(
            [self._constant_term, *(term for term in fit.terms if term not in removed)]
        )
        return self._run_forward_selection(self._fitter.fit(list(retained)), excluded=removed)

    def _run_forward_selection(self, fit: TermFit, excluded: Sequence[BasisTerm] = ()) -> TermFit:
        """Add the best term and prune while the score improves. The first step skips `excluded`."""
        while len(fit.terms) < self._max_terms and self._has_remaining_budget:
            if not excluded:
                key = frozenset(
                    (term.powers, term.axis, round(term.frequency, 1)) for term in fit.terms
                )
                if key in self._visited:
                    break  # an earlier selection has already continued from these terms
                self._visited.add(key)
            self._fitter.fit_count += _SCAN_COST
            excluded_keys = {(term.powers, term.axis) for term in excluded}
            trials = [
                self._fitter.fit([*fit.terms, term])
                for term in self._scorer.select_best_terms(
                    fit, _CANDIDATES_PER_STEP + len(excluded_keys)
                )
                if (term.powers, term.axis) not in excluded_keys
            ]
            if not trials:
                break
            trial = self._fitter.prune_terms(min(trials, key=lambda trial: trial.score))
            if trial.score >= fit.score:
                break
            fit, excluded = trial, ()
        return fit


def find_comparable_polynomial(fitter: TermFitter, fit: TermFit) -> TermFit | None:
    """Return the pruned polynomial of lowest degree that is as accurate as `fit`, or None.

    Forward selection rarely finds it, because each monomial alone gains less than a sinusoid.
    """
    sample_count = len(fitter.y)
    max_error = (1 + 20 / sample_count) * max(fit.sum_squared_error, fitter.error_floor)
    for degree in range(1, _MAX_DEGREE + 1):
        powers = enumerate_powers(degree, fitter.level_counts)
        if len(powers) > min(_MAX_MONOMIALS, sample_count // 2):
            break
        polynomial = fitter.fit([BasisTerm(tuple(row)) for row in powers.tolist()])
        if polynomial.sum_squared_error <= max_error:
            return fitter.prune_terms(polynomial)
    return None


def _iter_removal_groups(terms: Sequence[BasisTerm]) -> Iterator[Sequence[BasisTerm]]:
    """Yield groups of terms to remove: interchangeable terms first, then singles and pairs."""
    # The terms of a family are one monomial of the other inputs, times any function of `axis`.
    families: dict[tuple[object, ...], list[BasisTerm]] = {}
    for term in terms:
        for axis in range(len(term.powers)) if term.axis is None else [term.axis]:
            other_powers = term.powers[:axis] + term.powers[axis + 1 :]
            families.setdefault((axis, other_powers), []).append(term)
    groups = {tuple(family): None for family in families.values() if len(family) > 1}
    yield from sorted(groups, key=len, reverse=True)
    yield from ([term] for term in reversed(terms))
    yield from (pair for pair in combinations(reversed(terms), 2) if pair[::-1] not in groups)

"""The search of `mlp-auto`: it selects an activation, depth and scale, and grows the network."""

from math import exp, inf, sqrt

import numpy as np
import torch

from ....core.arrays import Array
from ....core.seeding import make_rng
from ...neural.mlp_architecture import Activation, MlpArchitecture
from ...selection.splitters import Fold
from .builder import build_mlp
from .mlp_candidate import MlpCandidate, SearchData
from .module import TorchNetwork

_SHALLOW, _DEEP = (12, 12), (8, 8, 8)
# Each start's activation, hidden sizes, and scale of the first layer's weights.
_STARTS: tuple[tuple[Activation, tuple[int, ...], float], ...] = (
    ("tanh", _SHALLOW, 1), ("tanh", _DEEP, 1), ("tanh", _DEEP, 4),
    ("sine", _SHALLOW, 1), ("sine", _DEEP, 1), ("sine", _SHALLOW, 3), ("sine", _DEEP, 3),
    ("sine", _SHALLOW, 10), ("sine", _SHALLOW, 30), ("sine", _SHALLOW, 100),
)  # fmt: skip
_MAX_GENERAL_SCALE = 10  # rows can resolve a larger scale only along one or two inputs
_MIN_ROWS_PER_SCALE = 5  # for each input
_SELECTION_ROUNDS = ((20, 4), (60, 1))  # the iterations of each round, and its survivor count
_INITIAL_ROW_COUNT, _MAX_VALIDATION_ROW_COUNT = 600, 1000
_OPERATION_BUDGET = 4.4e10  # at an effort of 1
_TARGET_NRMSE = 5e-8

_ITERATIONS_PER_BLOCK, _FINAL_ITERATION_COUNT = 20, 15
_STALLED_RATIO = 0.9  # a block has stalled if it leaves more of the validation error than this
_MIN_PROGRESS_RATIO, _MAX_STALLED_COUNT = 0.97, 2  # for the best error, between stalled blocks
# Ratios of the validation error to the training error, at which more rows would help.
_OVERFIT_RATIO, _STALLED_OVERFIT_RATIO = 1.5, 1.05
_ROW_GROWTH_FACTOR, _ADDED_UNIT_COUNT, _MIN_ROWS_PER_PARAMETER = 2.5, 3, 4
_MAX_GROWN_PARAMETER_COUNT = 900


class MlpSearch:
    """A search on standardized `x` and `y`, validated on `fold`. Its budget counts operations."""

    def __init__(self, x: Array, y: Array, fold: Fold | None, seed: int, effort: float) -> None:
        rows = np.arange(len(y)) if fold is None else np.concatenate(fold)
        train_count = len(y) if fold is None else len(fold.train_indices)
        start = 0 if fold is None else train_count
        self._data = SearchData(
            torch.from_numpy(x[rows].T.copy()),
            torch.from_numpy(y[rows]),
            train_count,
            slice(start, start + _MAX_VALIDATION_ROW_COUNT),
            make_rng(seed, "initial weights"),
        )
        self._effort = effort
        row_count = min(train_count, _INITIAL_ROW_COUNT)
        max_scale = max(train_count / (_MIN_ROWS_PER_SCALE * x.shape[1]), 1)
        max_scale = max_scale if x.shape[1] <= 2 else min(max_scale, _MAX_GENERAL_SCALE)
        self._candidates = [
            MlpCandidate(self._data, MlpArchitecture(sizes, activation, 1.0), scale, row_count)
            for activation, sizes, scale in _STARTS
            if scale <= max_scale
        ]

    def find_network(self) -> tuple[TorchNetwork, MlpArchitecture, float]:
        """Return the trained network, its architecture and its initial scale."""
        candidate = self._select_candidate()
        self._grow_candidate(candidate)
        # The validation rows join the training rows, as many as a fraction of the budget allows.
        max_row_count = _OPERATION_BUDGET * max(self._effort, 1) / _FINAL_ITERATION_COUNT
        row_count = min(len(self._data.y), int(max_row_count / candidate.parameter_count**2))
        candidate.load_checkpoint(candidate.best, max(row_count, candidate.row_count))
        if candidate.train_nrmse > _TARGET_NRMSE:
            candidate.train(_FINAL_ITERATION_COUNT)
        architecture, layers, *_ = candidate.checkpoint
        network = build_mlp(architecture, len(self._data.x), 1, "float64")
        network.set_state([part.numpy() for layer in layers for part in (layer[:-1], layer[-1])])
        network.native.eval()
        return network, architecture, candidate.scale

    def _select_candidate(self) -> MlpCandidate:
        """Train all starts briefly, and the best of them for longer."""
        survivors = self._candidates
        for iteration_count, survivor_count in _SELECTION_ROUNDS:
            for candidate in survivors:
                candidate.train(
                    max(round(iteration_count * min(self._effort, 1)), 5), _TARGET_NRMSE
                )
                if candidate.best_nrmse < _TARGET_NRMSE:
                    return candidate
            survivors = sorted(survivors, key=self._score_candidate)[:survivor_count]
        return survivors[0]

    def _score_candidate(self, candidate: MlpCandidate) -> float:
        """Return the validation error. Any but the smoothest start must win by more than chance."""
        is_smoothest = candidate.best.architecture.activation == "tanh" and candidate.scale == 1
        validation_count = len(self._data.y[self._data.validation_rows])
        return candidate.best_nrmse * (1 if is_smoothest else exp(2 / sqrt(validation_count)))

    def _grow_candidate(self, candidate: MlpCandidate) -> None:
        """While validation improves, add rows if the network overfits, and units if it stalls."""
        train_count, stalled_count, stalled_nrmse = self._data.train_count, 0, inf
        while candidate.best_nrmse > _TARGET_NRMSE and self._has_budget:
            previous_nrmse = candidate.nrmse
            candidate.train(_ITERATIONS_PER_BLOCK, _TARGET_NRMSE)
            is_stalled = not candidate.nrmse <= _STALLED_RATIO * previous_nrmse
            max_ratio = _STALLED_OVERFIT_RATIO if is_stalled else _OVERFIT_RATIO
            row_count = candidate.row_count
            if row_count < train_count and candidate.nrmse > max_ratio * candidate.train_nrmse:
                row_count = int(_ROW_GROWTH_FACTOR * row_count)
            elif is_stalled:
                has_progress = candidate.best_nrmse < _MIN_PROGRESS_RATIO * stalled_nrmse
                stalled_count, stalled_nrmse = (
                    0 if has_progress else stalled_count + 1,
                    candidate.best_nrmse,
                )
                if (
                    stalled_count == _MAX_STALLED_COUNT
                    or candidate.parameter_count > _MAX_GROWN_PARAMETER_COUNT
                ):
                    return
                if candidate.nrmse <= _OVERFIT_RATIO * candidate.train_nrmse:
                    candidate.add_units(_ADDED_UNIT_COUNT)
                    row_count = max(row_count, _MIN_ROWS_PER_PARAMETER * candidate.parameter_count)
            if (row_count := min(row_count, train_count)) > candidate.row_count:
                candidate.load_checkpoint(candidate.checkpoint, row_count)

    @property
    def _has_budget(self) -> bool:
        operation_count = sum(candidate.operation_count for candidate in self._candidates)
        return operation_count < self._effort * _OPERATION_BUDGET

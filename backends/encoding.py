"""Median imputation and one-hot encoding of a table, for models that accept only numbers."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from ..core.arrays import Array
from ..core.columns import Column, Frame, factorize_column, is_categorical, to_float_array
from ..core.log_transform import LogMask

MAX_CATEGORY_COUNT = 50  # per column; less frequent values are treated as unseen


@dataclass(frozen=True)
class Encoder:
    """A callable that imputes a table's missing numbers and one-hot encodes its categories."""

    medians: dict[str, float]
    # For each categorical column, the relative frequency of each value. Missing counts as a value.
    category_frequencies: dict[str, dict[str, float]]
    column_names: tuple[str, ...]

    @classmethod
    def from_frame(cls, frame: Frame) -> Self:
        """Learn the medians and categories of `frame`, which must contain only training rows."""
        medians, frequencies = {}, {}
        for name, column in frame.items():
            if is_categorical(column):
                codes, labels = factorize_column(column)
                counts = np.bincount(codes, minlength=len(labels))
                retained = np.sort(np.argsort(-counts, kind="stable")[:MAX_CATEGORY_COUNT])
                frequencies[name] = {
                    labels[code]: counts[code] / len(codes) for code in retained if counts[code]
                }
            else:
                medians[name] = (
                    float(np.nanmedian(to_float_array(column))) if column.count() else 0.0
                )
        return cls(medians, frequencies, tuple(frame))

    @property
    def encoded_input_count(self) -> int:
        """The number of columns after encoding."""
        return len(self.medians) + sum(map(len, self.category_frequencies.values()))

    @property
    def category_blocks(self) -> tuple[range, ...]:
        """The indices of the indicator columns of each categorical column."""
        widths = (len(self.category_frequencies.get(name, [name])) for name in self.column_names)
        bounds = zip(self.column_names, pairwise(accumulate(widths, initial=0)), strict=True)
        return tuple(range(*ends) for name, ends in bounds if name in self.category_frequencies)

    def expand_log_mask(self, log_mask: LogMask) -> LogMask:
        """Convert `log_mask` from one flag per table column to one per encoded column."""
        flags = zip(self.column_names, log_mask, strict=False)
        return tuple(
            is_log for name, is_log in flags for _ in self.category_frequencies.get(name, [name])
        )

    def __call__(self, frame: Frame) -> Array:
        return np.column_stack(
            [self._encode_column(name, frame[name]) for name in self.column_names]
        )

    def _encode_column(self, name: str, column: Column) -> Array:
        if name in self.medians:
            values = to_float_array(column)
            return np.where(np.isnan(values), self.medians[name], values)
        codes, labels = factorize_column(column)
        frequencies = self.category_frequencies[name]
        # An unseen value gets the mean encoding, since all zeros would lie outside the data.
        is_unseen = [float(label not in frequencies) for label in labels]
        one_hot = np.array(labels)[:, None] == list(frequencies)
        return np.asarray((np.outer(is_unseen, list(frequencies.values())) + one_hot)[codes])

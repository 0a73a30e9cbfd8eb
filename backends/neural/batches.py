"""The batch order and learning rates of a fit, which are identical on every backend."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Array, Points
from ...core.seeding import make_rng
from .training_config import TrainingConfig

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-7  # added before bias correction, as in Keras and scikit-learn

_MAX_CHUNK_VALUES = 2**18
_MAX_CHUNK_STEPS = 512


@dataclass(frozen=True)
class Chunk:
    """Consecutive training steps. A short batch is padded to full size with an ignored row."""

    first_step: int
    rows: NDArray[np.intp]  # (steps, batch): indices into `samples`
    samples: Points
    batch_sizes: NDArray[np.int32]  # (steps,): the row count of each batch, without padding
    learning_rates: Array  # (steps,)

    def __len__(self) -> int:
        return len(self.batch_sizes)

    @property
    def x(self) -> Array:
        """The inputs, of shape (steps, batch, inputs)."""
        return np.asarray(self.samples.x.take(self.rows, axis=0))

    @property
    def y(self) -> Array:
        """The targets, of shape (steps, batch, outputs)."""
        return self.samples.y.take(self.rows, axis=0)


def compute_snapshot_steps(total_steps: int) -> list[int]:
    """Return the geometrically spaced steps of a learning curve, ending with `total_steps`."""
    steps = [total_steps]
    while steps[-1] >= 12:
        steps.append(steps[-1] * 3 // 5)
    return steps[::-1]


class BatchSchedule:
    """A fit's steps, in chunks of bounded size, so that memory does not grow with epochs."""

    def __init__(self, config: TrainingConfig, x: Array, y: Array, seed: int) -> None:
        self._config, self._samples, self._seed = config, Points(x, y), seed
        sample_count, input_count = x.shape
        # Batch sizes differ by at most one, since a final batch of one row would get a full step.
        batch_count = ceil(sample_count / config.batch_size)
        self.batch_size = ceil(sample_count / batch_count)
        self._batch_sizes = np.full(batch_count, self.batch_size, dtype=np.int32)
        self._batch_sizes[sample_count - batch_count * (self.batch_size - 1) :] -= 1
        self.short_batch_size = self.batch_size - 1 if sample_count % batch_count else 0
        self.step_count = config.count_steps(sample_count)
        self.steps_per_chunk = max(
            1, min(_MAX_CHUNK_STEPS, _MAX_CHUNK_VALUES // (self.batch_size * input_count))
        )

    def __iter__(self) -> Iterator[Chunk]:
        # Chunks end at every snapshot step, recorded or not, so recording cannot change the timing.
        snapshot_steps = compute_snapshot_steps(self.step_count)
        step = 0
        for rows, sizes in self._iter_epoch_indices():
            while len(sizes) and snapshot_steps:
                length = min(len(sizes), self.steps_per_chunk, snapshot_steps[0] - step)
                rates = self._compute_learning_rates(step, length)
                yield Chunk(step, rows[:length], self._samples, sizes[:length], rates)
                rows, sizes, step = rows[length:], sizes[length:], step + length
                if step == snapshot_steps[0]:
                    del snapshot_steps[0]

    def _iter_epoch_indices(self) -> Iterator[tuple[NDArray[np.intp], NDArray[np.int32]]]:
        """Yield row indices (steps, batch) and batch sizes (steps,), several epochs at a time."""
        rng = make_rng(self._seed, "batch order")
        sample_count, sizes = len(self._samples.y), self._batch_sizes
        is_sample = (np.arange(self.batch_size) < sizes[:, None]).ravel()
        epoch_count = ceil(self.step_count / len(sizes))
        epochs_per_block = max(1, self.steps_per_chunk // len(sizes))
        for first_epoch in range(0, epoch_count, epochs_per_block):
            block_size = min(epochs_per_block, epoch_count - first_epoch)
            rows = np.zeros((block_size, len(is_sample)), dtype=np.intp)
            rows[:, is_sample] = rng.permuted(
                np.tile(np.arange(sample_count), (block_size, 1)), axis=1
            )
            yield rows.reshape(-1, self.batch_size), np.tile(sizes, block_size)

    def _compute_learning_rates(self, first_step: int, length: int) -> Array:
        steps = np.arange(first_step, first_step + length, dtype=np.float64)
        rates = self._config.learning_rate / (1 + self._config.decay * steps)
        if self._config.schedule == "cosine":
            rates *= (1 + np.cos(np.pi * steps / self.step_count)) / 2
        return rates

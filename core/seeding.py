"""Random number generators that depend only on a seed and a purpose."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from zlib import crc32

import numpy as np


def make_rng(seed: int, purpose: str) -> np.random.Generator:
    """Return a generator for `seed` whose stream is independent for each `purpose` string."""
    return np.random.default_rng([seed, crc32(purpose.encode())])


@contextmanager
def seed_global_rngs(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's global generators in the block, then restore their states."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)

"""Seeding Keras's and TensorFlow's global generators, and restoring them afterwards.

Neither library has a public API to save that state, so this module reads two internal objects. The
modules come from `sys.modules`, since a user's Keras may run without TensorFlow.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_KERAS_ATTRIBUTES = ("global_random_seed", "global_seed_generator")


@contextmanager
def seed_tensorflow(seed: int) -> Iterator[None]:
    """Seed TensorFlow, which must be imported already, inside the `with` block."""
    tensorflow = sys.modules["tensorflow"]
    context = sys.modules["tensorflow.python.eager.context"].context()
    previous_seed, previous_generator = context._seed, getattr(context, "_rng", None)
    tensorflow.random.set_seed(seed)
    try:
        yield
    finally:
        tensorflow.random.set_seed(previous_seed)
        context._rng = previous_generator or context._rng


@contextmanager
def seed_keras(seed: int) -> Iterator[None]:
    """Seed Keras, which must be imported already. That also seeds its backend's generator."""
    state = sys.modules["keras.src.backend.common.global_state"]
    previous = {name: state.get_global_attribute(name) for name in _KERAS_ATTRIBUTES}
    sys.modules["keras"].utils.set_random_seed(seed)
    try:
        yield
    finally:
        for name, value in previous.items():
            state.set_global_attribute(name, value)

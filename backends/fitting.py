"""`fit_model`: the entry point for every fit, in workers, `fit` and Taylor references."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Protocol

from ..core.arrays import MAX_ERROR, Array, compute_absolute_errors, compute_rms
from ..core.errors import Diverged
from ..core.timer import Duration
from ..core.working_directory import preserve_working_directory
from . import registry
from .interfaces import BackendName, FitRequest, FitResult
from .neural.training import StackMember, train_stack
from .tags import ModelTags

# Training has diverged if its RMSE exceeds the RMS of the targets by this factor.
_DIVERGENCE_FACTOR = 1e6


class SupportsFit(Protocol):
    """The part of `Model` that fitting needs."""

    @property
    def tags(self) -> ModelTags: ...

    @property
    def is_self_contained(self) -> bool: ...

    def get_worker_backend(self, backend: BackendName) -> BackendName: ...

    def load_code(self) -> None: ...

    def fit_with_wrappers(self, request: FitRequest) -> FitResult: ...


class FitOutcome(NamedTuple):
    """A fitted model, its predictions on the training rows, and the overhead of the fit."""

    model: FitResult
    train_predictions: Array | None  # None for a pretrained model
    setup_duration: Duration  # the total duration minus the training duration


@contextmanager
def fit_model(
    model: SupportsFit, request: FitRequest, stacked_fit: FitResult | None = None
) -> Iterator[FitOutcome]:
    """Fit `model` to `request`, and raise `Diverged` if training diverges.

    `stacked_fit` is the request's result from `fit_stack`, which then replaces the training.
    The frameworks stay seeded inside the `with` block, so that scoring there is reproducible.
    """
    start = Duration.read_clocks()
    model.load_code()
    while True:
        with _isolate_fit(model, request):
            frameworks = registry.get_loaded_frameworks()
            outcome = _fit_and_check_divergence(model, request, start, stacked_fit)
            # A framework that the fit itself imported was not seeded, so the fit is repeated.
            if model.is_self_contained or registry.get_loaded_frameworks() == frameworks:
                yield outcome
                return


def fit_stack(model: SupportsFit, requests: Sequence[FitRequest]) -> list[FitResult]:
    """Train the networks of `model` for all `requests` together, or raise `NotStackableError`."""
    model.load_code()
    members: list[StackMember] = []
    fits = []
    for request in requests:
        with _isolate_fit(model, request):
            fits.append(model.fit_with_wrappers(replace(request, training_stack=members)))
    with _isolate_fit(model, requests[0]):
        train_stack(members, requests[0].backend)
    return fits


@contextmanager
def _isolate_fit(model: SupportsFit, request: FitRequest) -> Iterator[None]:
    """Seed the frameworks, and afterwards restore their state and the working directory."""
    backend = model.get_worker_backend(request.backend)
    with (
        preserve_working_directory(),
        registry.seed_frameworks(backend, request.seed, for_user_code=not model.is_self_contained),
    ):
        yield


def _fit_and_check_divergence(
    model: SupportsFit, request: FitRequest, start: Duration, stacked_fit: FitResult | None
) -> FitOutcome:
    fitted = replace(
        stacked_fit or model.fit_with_wrappers(request), output_shape=request.y.shape[1:]
    )
    setup_duration = Duration.measure_since(start + (fitted.duration or Duration()))
    if model.tags.is_trained:
        return FitOutcome(fitted, None, setup_duration)
    predictions = fitted.predict(request.x)
    rmse = compute_rms(compute_absolute_errors(predictions, request.y))
    if fitted.duration and rmse > _DIVERGENCE_FACTOR * max(compute_rms(request.y), 1):
        description = "not finite" if rmse > MAX_ERROR / 1e5 else f"off by {rmse:.2g}"
        raise Diverged(f"training diverged: predictions on the training data are {description}")
    return FitOutcome(fitted, predictions, setup_duration)

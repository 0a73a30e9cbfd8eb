"""The backends: what each needs installed, and how its adapter is loaded."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated, Any, cast, get_args

from pydantic import AfterValidator, Field
from threadpoolctl import threadpool_limits

from ..core.errors import SpecError
from ..core.seeding import seed_global_rngs
from ..core.settings import OneOrMany
from .global_seeds import seed_keras, seed_tensorflow
from .interfaces import BackendName, Device, Predictor


class Adapter:
    """The interface to one framework. The base class serves code that uses no framework."""

    def override_global_state(self, seed: int) -> AbstractContextManager[object]:
        """Return a context that sets, and then restores, the seed, threads and settings."""
        return nullcontext()

    def wrap_predictor(self, predictor: Predictor) -> Predictor:
        """Wrap a user's `predictor` so that it takes and returns NumPy arrays."""
        return predictor

    def create_trainer(self, plan: Any) -> Any:
        """Return a `Trainer` for `plan`, which is a `TrainingPlan`."""
        raise NotImplementedError

    def build_network(self, plan: Any) -> Any:
        """Return the untrained `Network` of `plan`, for `iter_stack_trainers`."""
        raise NotImplementedError

    def iter_stack_trainers(self, plans: Any, networks: Any) -> Iterator[tuple[Any, Sequence[int]]]:
        """Yield `Trainer`s that each train several of `networks`, with the indices of those."""
        raise NotImplementedError

    def require_gpu(self, *, initialize: bool) -> None:
        """Raise `SpecError` if the framework would train on a GPU, but finds none."""

    def get_gpu_name(self) -> str | None:
        """Return the model of the GPU that the framework trains on, or None if it uses none."""
        return None


@dataclass(frozen=True)
class Backend:
    """The registry entry of one framework."""

    adapter_module: str | None  # the module that defines `ADAPTER`, imported on first use
    required_modules: tuple[str, ...] = ()  # modules that must be installed
    install_hint: str = ""
    import_seconds: float = 0  # the approximate import time
    optional_imports: tuple[str, ...] = ()  # modules that it imports for features that no fit uses


BACKENDS: dict[BackendName, Backend] = {
    "sklearn": Backend(
        ".adapters.sklearn", ("sklearn",), "pip install scikit-learn", 0.8, ("pandas",)
    ),
    "torch": Backend(
        ".adapters.torch", ("torch",), 'pip install torch (approxbench\'s "torch" extra)', 1
    ),
    "keras": Backend(
        ".adapters.keras",
        ("keras", "tensorflow"),
        'pip install keras tensorflow (approxbench\'s "keras" extra)',
        2.2,
        optional_imports=("sklearn", "matplotlib", "pandas", "scipy.signal"),
    ),
    "python": Backend(None),  # runs training functions that need no framework
}
FRAMEWORKS = tuple(name for name, backend in BACKENDS.items() if backend.adapter_module)


def _validate_backend_name(name: str) -> str:
    if name not in BACKENDS:
        *others, last = map(repr, BACKENDS)
        raise SpecError(f"should be {', '.join(others)} or {last}; got {name!r:.80}")
    return name


RegisteredBackend = Annotated[str, AfterValidator(_validate_backend_name)]
BackendList = Annotated[tuple[RegisteredBackend, ...], OneOrMany, Field(min_length=1)]


@cache
def get_unavailable_reason(name: BackendName, *, has_custom_loop: bool = False) -> str | None:
    """Return why backend `name` is unavailable, or None, without importing its framework.

    If `has_custom_loop` is true, only the first of its `required_modules` is needed.
    """
    backend = BACKENDS[name]
    missing = [
        module
        for module in backend.required_modules[: 1 if has_custom_loop else None]
        if find_spec(module) is None
    ]
    return f"{missing[0]} is not installed: {backend.install_hint}" if missing else None


def load_adapter(name: BackendName) -> Adapter:
    """Import the backend's framework, and return its adapter."""
    module_name = BACKENDS[name].adapter_module
    return import_module(module_name, __package__).ADAPTER if module_name else Adapter()


def require_device(device: Device, *, initialize: bool = False) -> None:
    """Raise `SpecError` unless Torch can train on `device`. Optionally load the GPU's libraries."""
    if device not in get_args(Device.__value__):
        raise SpecError(f"should be 'cpu' or 'cuda'; got {device!r:.80}", "device")
    if device == "cuda":
        if reason := get_unavailable_reason("torch"):
            raise SpecError(f"is 'cuda', but {reason}", "device")
        load_adapter("torch").require_gpu(initialize=initialize)


def get_loaded_frameworks() -> set[str]:
    """Return the names of the imported frameworks that have their own random generators."""
    return {name for name in ("torch", "keras", "tensorflow") if sys.modules.get(name)}


@contextmanager
def seed_frameworks(name: BackendName, seed: int, *, for_user_code: bool) -> Iterator[None]:
    """Seed the global generators and backend `name` inside the `with` block.

    If `for_user_code` is true, also seed every other imported framework, which that code may use.
    """
    adapter = load_adapter(name)  # before seeding, since an import may draw random numbers
    frameworks = get_loaded_frameworks() if for_user_code else set()
    torch_adapter = load_adapter("torch") if "torch" in frameworks - {name} else Adapter()
    with seed_global_rngs(seed), ExitStack() as stack:
        stack.enter_context(adapter.override_global_state(seed))
        stack.enter_context(torch_adapter.override_global_state(seed))
        # The Keras adapter needs TensorFlow, but a user's Keras may run on another backend.
        if "tensorflow" in frameworks:
            stack.enter_context(seed_tensorflow(seed))
        if "keras" in frameworks:
            stack.enter_context(seed_keras(seed))
        yield


def limit_to_one_thread(name: BackendName) -> AbstractContextManager[object]:
    """Limit native thread pools to one thread, for a fit in the calling process."""
    # Only loaded libraries can be limited. If the import fails, the fit reports the same error.
    with suppress(Exception):
        load_adapter(name)
    return cast(AbstractContextManager[object], threadpool_limits(1))


def load_without_optional_imports(name: BackendName) -> None:
    """Load the adapter in a worker. Blocking its optional imports saves a third of the time."""
    blocked = [module for module in BACKENDS[name].optional_imports if module not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked))  # type: ignore[arg-type]  # None: ImportError
    try:
        load_adapter(name)
    finally:
        for module in blocked:
            del sys.modules[module]

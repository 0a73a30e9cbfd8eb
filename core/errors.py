"""User-facing errors. Each message names its cause, so no traceback is needed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class SpecError(ValueError):
    """An invalid spec or argument.

    Parameters
    ----------
    cause : str
        What is wrong.
    key : str
        The key with the invalid value, dotted as in a spec file.
    file : str
        The spec file, if there is one.

    Examples
    --------
    >>> from approxbench import Mlp, SpecError
    >>> try:
    ...     Mlp(epoch=3)
    ... except SpecError as error:
    ...     print(error)
    epoch: unknown key; did you mean 'epochs'?
    """

    def __init__(self, cause: str, key: str = "", file: str = "") -> None:
        super().__init__(cause, key, file)
        self.cause, self.key, self.file = cause, key, file

    def __str__(self) -> str:
        return ": ".join(part for part in (self.file, self.key, self.cause) if part)


class FatalSpecError(SpecError):
    """A `SpecError` that aborts the run, since the remaining cases would waste simulator calls."""


class TimeLimitError(Exception):
    """User code exceeded the timeout."""


class ModelError(Exception):
    """A model that violates approxbench's interface. `run` reports it as a failed case.

    Examples
    --------
    >>> from approxbench import Custom, ModelError, fit
    >>> try:
    ...     fit("line", Custom(train=lambda x, y, seed: lambda z: z.T))
    ... except ModelError as error:
    ...     print(error)
    the model returned shape (1, ...) for ... rows; it must be ...
    """


class Diverged(Exception):
    """Training diverged. `run` reports it as a case with the status "diverged".

    Examples
    --------
    >>> from approxbench import Diverged, Mlp, fit
    >>> try:
    ...     fit("line", Mlp(activation="relu", optimizer="sgd", learning_rate=1e6))
    ... except Diverged:
    ...     print("try a lower learning_rate")
    try a lower learning_rate
    """


class ResultsError(Exception):
    """Results or a baseline that cannot be read, written or used.

    Examples
    --------
    >>> from approxbench import Comparison, ResultsError
    >>> try:
    ...     Comparison.load("missing.json")
    ... except ResultsError as error:
    ...     print(error)
    the results file missing.json does not exist
    """


@contextmanager
def prefix_error_key(key: str) -> Iterator[None]:
    """Prepend `key` to the dotted key of any `SpecError` that the block raises."""
    try:
        yield
    except SpecError as error:
        raise SpecError(error.cause, ".".join(filter(None, (key, error.key))), error.file) from None


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a hint for the unknown `word`: the closest of `choices`, or else all of them."""
    choices = sorted(choices)
    if matches := get_close_matches(word.lower(), choices, n=1):
        return f"did you mean {matches[0]!r}?"
    return f"choose from {', '.join(choices)}"


class NotStackableError(Exception):
    """A model's seeds cannot be trained together, so each must be fitted alone."""

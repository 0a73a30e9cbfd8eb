"""The base class and field types that validate both spec files and Python arguments."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from .docstring_metaclass import DocstringMetaclass
from .errors import SpecError, format_suggestion


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise SpecError(f"should be a number, not {str(value).lower()}")
    return value


def _wrap_scalar(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


Number = Annotated[float, BeforeValidator(_reject_boolean)]
NonNegativeFloat = Annotated[Number, Field(ge=0)]
PositiveFloat = Annotated[Number, Field(gt=0)]
NonNegativeInt = Annotated[int, BeforeValidator(_reject_boolean), Field(ge=0)]
PositiveInt = Annotated[int, BeforeValidator(_reject_boolean), Field(ge=1)]
Name = Annotated[str, Field(min_length=1, max_length=500)]
OneOrMany = BeforeValidator(_wrap_scalar)

type RawConfig = dict[str, Any]  # keys and values as a user wrote them, before validation


class Config(BaseModel, metaclass=DocstringMetaclass):
    """Immutable user settings. Unknown keys and invalid values raise `SpecError`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        defer_build=True,
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise self._to_spec_error(error) from None

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some keys changed, validated again."""
        explicit_values = {key: getattr(self, key) for key in self.model_fields_set}
        return type(self)(**explicit_values | changes)

    @classmethod
    def _to_spec_error(cls, error: ValidationError) -> SpecError:
        # A misspelled key also causes a "missing" error, so report the unknown key first.
        first_error = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        key = str(first_error["loc"][0]) if first_error["loc"] else ""
        cause = first_error.get("ctx", {}).get("error")
        if isinstance(cause, SpecError):
            return SpecError(cause.cause, ".".join(filter(None, (key, cause.key))))
        if first_error["type"] == "extra_forbidden":
            return SpecError(f"unknown key; {format_suggestion(key, cls.model_fields)}", key)
        if first_error["type"] == "missing":
            return SpecError("is required", key)
        message = first_error["msg"].removeprefix("Input ").replace("Tuple", "the list")
        message = message.replace("valid tuple", "list").partition(", unable to")[0]
        for other_error in error.errors():  # a union has one error per member type
            if (
                other_error["type"] == "literal_error" != first_error["type"]
                and other_error["loc"][0] == key
            ):
                message += f", or {other_error['ctx']['expected']}"
        return SpecError(f"{message}; got {first_error['input']!r:.80}", key)

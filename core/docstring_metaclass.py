"""The metaclass that documents config classes for `help`, `approxbench list` and the reference."""

import re
from inspect import Parameter, Signature, cleandoc
from textwrap import fill, indent
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)

_PARAMETERS_SECTION = re.compile(r"(?ms)^Parameters\n-+\n(.*?)\n(?=\n\w+\n-+\n|\Z)")
_PARAMETER_ENTRY = re.compile(r"(?m)^(\w+) : (.*)((?:\n +.*)+)")


def parse_parameter_docs(cls: type) -> dict[str, tuple[str, str]]:
    """Return each parameter's (type, description) from the docstrings of `cls` and its bases."""
    parameter_docs: dict[str, tuple[str, str]] = {}
    for base in cls.__mro__:
        if section := _PARAMETERS_SECTION.search(_get_docstring(base)):
            for name, type_name, description in _PARAMETER_ENTRY.findall(section[1]):
                parameter_docs.setdefault(name, (type_name, " ".join(description.split())))
    return parameter_docs


def _get_docstring(cls: type) -> str:
    return cleandoc(cls.__doc__ or "") + "\n"


class DocstringMetaclass(ModelMetaclass):
    """A metaclass that documents inherited parameters and hides pydantic's internals in `help`."""

    def __init__(cls, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        entries = "\n".join(
            f"{name} : {type_name}\n{indent(fill(description, 92), '    ')}"
            for name, (type_name, description) in parse_parameter_docs(cls).items()
        )
        docstring = _get_docstring(cls)
        if section := _PARAMETERS_SECTION.search(docstring):
            cls.__doc__ = docstring[: section.start(1)] + entries + docstring[section.end(1) :]

    def __dir__(cls) -> list[str]:
        return [
            name
            for name in set(super().__dir__()) - set(dir(BaseModel))
            if not name.startswith("_")
        ]

    @property
    def __signature__(cls: Any) -> Signature:
        fields = cls.model_fields
        return Signature(
            [
                Parameter(name, Parameter.KEYWORD_ONLY, default=_get_field_default(fields[name]))
                for name in dict.fromkeys([*parse_parameter_docs(cls), *fields])
                if name in fields
            ]
        )

    @__signature__.setter
    def __signature__(cls, _: object) -> None:
        """Ignore pydantic's signature, whose annotations expose its validators."""


def _get_field_default(field: Any) -> Any:
    return (
        Parameter.empty
        if field.is_required()
        else field.get_default(call_default_factory=True, validated_data={})
    )

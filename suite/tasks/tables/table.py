"""The result type of the table readers."""

from collections.abc import Sequence
from typing import NamedTuple

from ....core.columns import Frame
from ....core.schema import TextFormat


class Table(NamedTuple):
    """The requested columns of a table, under the names that the task uses."""

    frame: Frame
    header: Sequence[str]  # every column of the source
    formats: dict[str, TextFormat]  # of the columns that were converted from text
    warnings: list[str]  # for the report

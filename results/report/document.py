"""The markup-independent blocks of a report. They hold plain text, which renderers escape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


class Code(str):
    """A text span that is rendered as inline code."""

    __slots__ = ()


class BestCell(str):
    """A table cell that is highlighted as the best value, or as tied with the best."""

    __slots__ = ()


Text = str | tuple[str, ...]


@dataclass(frozen=True)
class Heading:
    """A section heading. `level` 1 is the title of the document."""

    text: Text
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    """A paragraph of text."""

    text: Text


@dataclass(frozen=True)
class BulletList:
    """An unordered list."""

    items: Sequence[Text]


@dataclass(frozen=True)
class Table:
    """A table of formatted cells."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_column_count: int = 1  # leading columns that are left-aligned; the rest align right
    title: str = ""  # a caption, for formats that omit the surrounding paragraphs


@dataclass(frozen=True)
class Image:
    """A rendered figure with its caption."""

    path: str  # relative to the report
    png: bytes
    caption: str
    vector_files: Mapping[str, bytes] = field(default_factory=dict)  # the same figure, by path


Block = Heading | Paragraph | BulletList | Table | Image


def get_spans(text: Text) -> tuple[str, ...]:
    """Return `text` as a tuple of spans."""
    return (text,) if isinstance(text, str) else text


def sanitize_text(text: str) -> str:
    """Replace line breaks and other non-printable characters in `text` with spaces."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def split_evenly[Item](items: Sequence[Item], max_size: int) -> list[Sequence[Item]]:
    """Split `items` into the fewest near-equal chunks of at most `max_size`, but at least one."""
    count = max(-(-len(items) // max_size), 1)
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]

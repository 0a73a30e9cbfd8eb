"""Rendering report blocks as terminal text or GitHub Flavored Markdown."""

import re
from collections.abc import Callable, Iterable
from textwrap import fill

from tabulate import tabulate

from .document import (
    BestCell,
    Block,
    BulletList,
    Code,
    Heading,
    Image,
    Paragraph,
    Table,
    Text,
    get_spans,
    sanitize_text,
)

# Characters that start markup, a link, math or an emoji. An underscore inside a word does not.
_MARKDOWN_SPECIAL_PATTERN = re.compile(
    r"[\\`*|~$#]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:]|$)|:(?=\S)|(?<=www)\.|@"
)
_BLOCK_MARKER_PATTERN = re.compile(r"^ *(\d*)([>+=-]|(?<=\d)[.)])")  # a quote, a list or a rule


def render_text(blocks: Iterable[Block], width: int = 100) -> str:
    """Return `blocks` as plain text, with paragraphs wrapped at `width` and without images."""

    def format_text(text: Text) -> str:
        prefix = "* " if isinstance(text, BestCell) else ""
        return prefix + sanitize_text("".join(get_spans(text)))

    parts = []
    for block in blocks:
        match block:
            case Heading():
                parts.append("\n" + format_text(block.text))
            case Paragraph():
                parts.append(fill(format_text(block.text), width, break_on_hyphens=False))
            case BulletList():
                parts.extend(f"- {format_text(item)}" for item in block.items)
            case Table():
                parts += ["", _render_table(block, "simple", format_text), ""]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(parts)).strip("\n")


def render_markdown(blocks: Iterable[Block]) -> str:
    """Return `blocks` as Markdown, with all their text escaped."""
    parts = []
    for block in blocks:
        match block:
            case Heading():
                parts.append(f"{'#' * block.level} {_render_inline_markdown(block.text)}")
            case Paragraph():
                parts.append(_render_markdown_line(block.text))
            case BulletList():
                parts.append("\n".join(f"- {_render_markdown_line(item)}" for item in block.items))
            case Table():
                parts.append(_render_table(block, "pipe", _render_inline_markdown))
            case Image():
                caption = _render_inline_markdown(block.caption)
                parts += [
                    f"![{re.sub(r'[][]', '', caption)}]({block.path})",
                    _render_markdown_line(block.caption),
                ]
    return "\n\n".join(parts) + "\n"


def _render_table(table: Table, table_format: str, escape: Callable[[str], str]) -> str:
    return tabulate(
        [[escape(cell) for cell in row] for row in table.rows],
        [escape(cell) for cell in table.header],
        tablefmt=table_format,
        colalign=[
            "left" if i < table.text_column_count else "right" for i in range(len(table.header))
        ],
        disable_numparse=True,
    )


def _render_markdown_line(text: Text) -> str:
    """Render `text` for the start of a line, where block markers need escaping too."""
    return _BLOCK_MARKER_PATTERN.sub(r"\1\\\2", _render_inline_markdown(text).lstrip())


def _render_inline_markdown(text: Text) -> str:
    return "".join(map(_render_markdown_span, get_spans(text)))


def _render_markdown_span(span: str) -> str:
    text = sanitize_text(span)
    if isinstance(span, Code):
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"
    text = _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", text)
    text = text.replace("&", "&amp;").replace("<", "&lt;")
    return f"**{text}**" if isinstance(span, BestCell) else text

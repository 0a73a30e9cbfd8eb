"""Rendering report tables as LaTeX that compiles standalone and can be `\\input` into a paper."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from .document import BestCell, Block, Heading, Table, get_spans, sanitize_text, split_evenly

_MAX_ROWS, _MAX_COLUMNS = 45, 9  # the largest tabular that fits on a page

_PREAMBLE = r"""% Compile this, or \input it with booktabs. With graphicx, wide tables shrink.
\begingroup\makeatletter\ifx\documentclass\@notprerr\gdef\approxbenchend{}%
\else\gdef\approxbenchend{\end{document}}\fi\endgroup
\ifx\approxbenchend\empty\else
\documentclass{article}\usepackage[margin=2cm]{geometry}\usepackage{booktabs,graphicx}
\begin{document}\fi
\providecommand\approxbenchtable[2]{\par\bigskip\noindent\begin{minipage}{\linewidth}\raggedright
#1\par\smallskip\sbox0{\small#2}\ifdefined\resizebox\ifdim\wd0>\linewidth
\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi\else\usebox0\fi\end{minipage}\par}
"""
_ESCAPE_SEQUENCES = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$",
    "†": r"\dag{}", "°": r"$^\circ$", "µ": r"$\mu$", "²": "$^2$", "³": "$^3$", "ß": r"\ss{}",
    "[": "{[}", "]": "{]}", "*": "{*}",  # a row's closing \\ would take these as its argument
}  # fmt: skip
_ACCENT_COMMANDS = dict(
    zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True)
)
_GREEK_NAME_PATTERN = re.compile("GREEK (?:SMALL|(CAPITAL)) LETTER (?!OMICRON)([A-Z]+)")
_GREEK_CAPITALS = "ΓΔΘΛΞΠΣΥΦΨΩ"  # the others match Latin letters and have no macro


def render_latex_tables(blocks: Iterable[Block]) -> str:
    """Return only the tables of `blocks`, each titled with its enclosing headings."""
    parts = [_PREAMBLE]
    headings: dict[int, str] = {}  # by level
    for block in blocks:
        if isinstance(block, Heading) and block.level > 1:
            headings = {level: text for level, text in headings.items() if level < block.level}
            headings[block.level] = get_spans(block.text)[0]
        elif isinstance(block, Table):
            title = _escape_text(", ".join(filter(None, [*headings.values(), block.title])))
            parts += [
                f"\\approxbenchtable{{{title}}}{{{part}}}\n" for part in _render_tabulars(block)
            ]
    return "\n".join([*parts, "\\approxbenchend\n"])


def _render_tabulars(table: Table) -> Iterator[str]:
    """Yield page-sized parts of `table`, each of which repeats the header and the text columns."""
    text_columns = range(table.text_column_count)
    for value_columns in split_evenly(range(len(text_columns), len(table.header)), _MAX_COLUMNS):
        column_spec = "l" * len(text_columns) + "r" * len(value_columns)
        for rows in split_evenly(table.rows, _MAX_ROWS):
            header, *body = (
                " & ".join(_render_cell(row[i]) for i in (*text_columns, *value_columns)) + r" \\"
                for row in (table.header, *rows)
            )
            lines = [r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
            yield "\n".join(["%", rf"\begin{{tabular}}{{{column_spec}}}", *lines, r"\end{tabular}"])


def _render_cell(text: str) -> str:
    return rf"\textbf{{{_escape_text(text)}}}" if isinstance(text, BestCell) else _escape_text(text)


def _escape_text(text: str) -> str:
    return "".join(map(_escape_character, unicodedata.normalize("NFC", sanitize_text(text))))


def _escape_character(char: str) -> str:
    if char in _ESCAPE_SEQUENCES or char.isascii():
        return _ESCAPE_SEQUENCES.get(char, char)
    letter, *accents = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and len(accents) == 1 and accents[0] in _ACCENT_COMMANDS:
        return rf"\{_ACCENT_COMMANDS[accents[0]]}{{{letter}}}"
    greek_match = _GREEK_NAME_PATTERN.fullmatch(unicodedata.name(char, ""))
    if greek_match and ("\u03b1" <= char <= "\u03c9" or char in _GREEK_CAPITALS):
        name = greek_match[2].lower().replace("lamda", "lambda")
        return f"$\\{name.title() if greek_match[1] else name}$"
    # pdfLaTeX has no glyph for this character, but XeLaTeX and LuaLaTeX may.
    return rf"\ifdefined\Umathchar {char}\else{{[U+{ord(char):04X}]}}\fi{{}}"

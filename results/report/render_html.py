"""Rendering report blocks as self-contained HTML, by way of Markdown."""

import re
from base64 import b64encode
from collections.abc import Iterable, Sequence

from markdown_it import MarkdownIt

from .document import Block, Image
from .render import render_markdown

_STYLESHEET = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
       max-width: 68rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 3rem; border-bottom: 1px solid #d1d9e0; overflow-wrap: anywhere; }
code { font-size: .85em; font-weight: normal; overflow-wrap: anywhere; }
table { display: block; overflow-x: auto; margin: 1rem 0;
        border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #d1d9e0; white-space: nowrap; }
td:has(strong) { background: #e6f4ea; }
p:has(img) + p { color: #59636e; font-size: .9rem; }
img { max-width: 100%; }
nav ul { columns: 14rem; }
"""
_PAGE_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>approxbench report</title>
<style>{style}</style>
{body}</html>
"""


def render_html_fragment(blocks: Iterable[Block]) -> str:
    """Return `blocks` as HTML without a page around them, as for a notebook."""
    # The "js-default" preset escapes raw HTML.
    return str(MarkdownIt("js-default").render(render_markdown(blocks)))


def render_html_page(blocks: Sequence[Block]) -> str:
    """Return `blocks` as an HTML page with embedded images and a table of contents."""
    images = {block.path: block.png for block in blocks if isinstance(block, Image)}
    body = re.sub(
        r'<img src="(.*?)"',
        lambda match: f'<img src="data:image/png;base64,{b64encode(images[match[1]]).decode()}"',
        render_html_fragment(blocks),
    )
    preamble, *sections = body.split("<h2>")
    titles = [section.partition("<")[0].removesuffix(": ") for section in sections]
    links = "".join(f'<li><a href="#part-{i}">{title}</a></li>' for i, title in enumerate(titles))
    navigation = f"<nav><ul>{links}</ul></nav>\n" if len(sections) > 2 else ""
    content = "".join(f'<h2 id="part-{i}">{section}' for i, section in enumerate(sections))
    return _PAGE_TEMPLATE.format(style=_STYLESHEET, body=preamble + navigation + content)

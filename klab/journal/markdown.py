"""Draws blocks as markdown, in which all text stays text."""

import re
from collections.abc import Iterable

from klab.views.blocks import Block, Heading, Line, Table, cell

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<!\w)_|_(?!\w)|^[-+=]|(?<=^\d)[.)](?= )")


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def render(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks))) + "\n"


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"## {escape(block.text)}"
    if isinstance(block, Line):
        return escape(block.text)
    if isinstance(block, Table):
        return _table(block.without_empty_columns())
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", block.text)), default=0))
    return f"{fence}\n{block.text}\n{fence}"


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    lines = [
        [escape(column.removeprefix(">")) for column in table.columns],
        ["--:" if column.startswith(">") else "---" for column in table.columns],
        *([escape(cell(content).text) for content in row] for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)

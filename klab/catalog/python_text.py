"""A Python file's text, changed in place so that its comments and layout survive."""

import ast
import itertools
from collections.abc import Iterable
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path

from klab.catalog import declarations

Edit = tuple[int, int, str]  # from, to, and what goes there. Offsets count UTF-8 bytes, as the parser's do.


class PythonText:
    def __init__(self, text: str) -> None:
        self.tree = ast.parse(text)
        self.data = text.encode()
        self.line_starts = [0, *itertools.accumulate(map(len, self.data.splitlines(keepends=True)))]

    @staticmethod
    def read(path: Path) -> "PythonText":
        try:
            return parsed(decode_source(path.read_bytes()))
        except (OSError, SyntaxError, ValueError, RecursionError):
            declarations.parse(path)  # says where the file is broken
            raise

    def span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        starts = self.line_starts
        return starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset

    def edited(self, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
        pieces = []
        for first, last, replacement in sorted(edits):
            pieces += [self.data[start:first], replacement.encode()]
            start = last
        return b"".join([*pieces, self.data[start:end]]).decode(errors="replace")


@lru_cache(256)
def parsed(text: str) -> PythonText:
    """Callers share the tree, and so must not change it."""
    return PythonText(text)

"""One statement's text under the new names.

The change is made twice, to the text and to the syntax tree. Where the two differ, the tree wins, at the cost of the
statement's comments and layout.
"""

import ast
import builtins
import copy
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from klab.catalog.python_text import Edit, PythonText
from klab.export.python.linking import Reference, Symbol
from klab.export.python.modules import Statement

_NOT_A_COMMENT = re.compile(rb"#!|#.*coding[:=]")


def rewritten(statement: Statement, references: Sequence[Reference], names: Mapping[Symbol, str], file: str) -> str:
    """`file` stands in for `__file__`."""
    text = statement.module.text
    start, end = _extent(text, statement.node)
    if not any(_is_respelled(one, names, statement) for one in references):
        return text.edited([], start, end)
    copies: dict[int, Any] = {}
    tree, changes = copy.deepcopy(statement.node, copies), _Changes(statement)
    for reference in references:
        if reference.symbol:
            changes.rename(copies[id(reference.node)], reference.use.name, names[reference.symbol])
        elif reference.use.name == "__file__":
            changes.replace(copies[id(reference.node)], ast.Constant(file), json.dumps(file, ensure_ascii=False))
    if statement.module.has_lazy_annotations:
        lazy = (r.use.annotation for r in references if r.symbol or not hasattr(builtins, r.use.name))
        for annotation in dict.fromkeys(filter(None, lazy)):
            changes.quote(copies[id(annotation)])
    wanted, edited = changes.visit(tree), text.edited(changes.edits, start, end)
    try:
        is_faithful = [ast.dump(node) for node in ast.parse(edited).body] == [ast.dump(wanted)]
    except SyntaxError:
        is_faithful = False
    return edited if is_faithful else ast.unparse(wanted)


def _is_respelled(reference: Reference, names: Mapping[Symbol, str], statement: Statement) -> bool:
    use, name = reference.use, names[reference.symbol] if reference.symbol else reference.use.name
    is_lazy = bool(use.annotation and statement.module.has_lazy_annotations)
    return is_lazy or name != use.name or name == "__file__" or reference.node is not use.node


class _Changes(ast.NodeTransformer):
    def __init__(self, statement: Statement) -> None:
        self._module, self._text = statement.module, statement.module.text
        self._replacements: dict[ast.AST, ast.expr] = {}
        self.edits: list[Edit] = []

    def visit(self, node: ast.AST) -> ast.AST:
        return self._replacements.get(node) or self.generic_visit(node)

    def replace(self, node: ast.AST, replacement: ast.expr, spelled: str) -> None:
        assert isinstance(node, ast.expr)
        start, end = self._text.span(node)
        self._replacements[node] = replacement
        self.edits = [*(edit for edit in self.edits if not start <= edit[0] < end), (start, end, spelled)]

    def quote(self, annotation: ast.expr) -> None:
        """What `from __future__ import annotations` did; it cannot apply to only a part of a file."""
        quoted = ast.unparse(self.visit(annotation))
        self.replace(annotation, ast.Constant(quoted), json.dumps(quoted, ensure_ascii=False))

    def rename(self, node: ast.AST, old: str, name: str) -> None:
        if name == old and not isinstance(node, ast.Attribute):
            return
        match node:
            case ast.Name() | ast.Attribute():
                self.replace(node, ast.Name(name, node.ctx), name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.Global():
                start = self._text.span(node)[0]
                if found := re.compile(rb"\b" + old.encode() + rb"\b").search(self._text.data, start):
                    self.edits.append((*found.span(), name))
                if isinstance(node, ast.Global):
                    node.names[node.names.index(old)] = name
                else:
                    node.name = name
            case ast.alias():
                if "." in node.name and not node.asname:
                    raise self._module.refusal(node, f"{old} clashes here; write `import {node.name} as …`")
                node.asname = name
            case ast.MatchMapping():
                node.rest = name
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
                node.name = name


def _extent(text: PythonText, node: ast.stmt) -> tuple[int, int]:
    """With its decorators, the comment above it and the comment after it."""
    start, end = text.span(node)
    lines, body = text.data.splitlines(), text.tree.body
    if not node.col_offset:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", []))) - 1
        before = body.index(node) and body[body.index(node) - 1].end_lineno
        while first > (before or 0) and lines[first - 1].startswith(b"#"):
            if _NOT_A_COMMENT.match(lines[first - 1]):
                break
            first -= 1
        start = text.line_starts[first]
    after = re.compile(rb"[ \t]*#.*").match(text.data, end)
    return start, after.end() if after else end

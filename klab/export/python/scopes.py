"""Finds every place where a top-level statement reads or sets a name of its module."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass(frozen=True)
class Use:
    node: ast.AST  # a Name, or what else holds the name: a def, a class, an import's alias, `global`, `except … as`
    name: str
    sets: bool
    locals: frozenset[str]  # the names that mean something else here
    deferred: bool  # it is in a function, and so does not run on import
    annotation: ast.expr | None  # the annotation around it
    attributes: tuple[ast.Attribute, ...] = ()  # for `a.b.c`, the nodes of `a.b` and `a.b.c`


@dataclass(frozen=True)
class _Scope:
    enclosing: frozenset[str] = frozenset()  # the locals of the functions around
    in_class: frozenset[str] = frozenset()
    set_in_class: set[str] = field(default_factory=set)  # so far: until then, a class body reads the module's
    deferred: bool = False
    annotation: ast.expr | None = None


@lru_cache(4096)
def uses(statement: ast.stmt) -> tuple[Use, ...]:
    return tuple(_visit(statement, _Scope()))


def name_set_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return node.id
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.MatchMapping():
            return node.rest
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
    return None


def _visit(node: ast.AST, scope: _Scope, attributes: tuple[ast.Attribute, ...] = ()) -> Iterator[Use]:
    match node:
        case ast.Attribute():
            yield from _visit(node.value, scope, (node, *attributes))
        case ast.Name(ctx=ast.Load()):
            if node.id not in scope.enclosing and node.id not in scope.set_in_class:
                yield _use(node, node.id, False, scope, attributes)
        case ast.Global():
            yield from (_use(node, name, False, scope) for name in node.names)
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            yield from _function(node, scope)
        case ast.ClassDef():
            yield from _all([*node.decorator_list, *node.bases, *node.keywords], scope)
            own, declared = _declared(node.body)
            yield from _all(node.body, _Scope(scope.enclosing - declared, own - declared, deferred=scope.deferred))
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            yield from _comprehension(node, scope)
        case ast.Assign():
            yield from _all([node.value, *node.targets], scope)
        case ast.AnnAssign():
            yield from _all([node.value, node.target] if node.value else [], scope)
            yield from _annotation(node.annotation, scope)
        case _:
            yield from _all(ast.iter_child_nodes(node), scope)
    if name := name_set_by(node):
        if name in scope.in_class:
            scope.set_in_class.add(name)
        elif name not in scope.enclosing:
            yield _use(node, name, True, scope)


def _use(node: ast.AST, name: str, sets: bool, scope: _Scope, attributes: tuple[ast.Attribute, ...] = ()) -> Use:
    return Use(node, name, sets, scope.enclosing | scope.in_class, scope.deferred, scope.annotation, attributes)


def _all(nodes: Iterable[ast.AST | None], scope: _Scope) -> Iterator[Use]:
    for node in filter(None, nodes):
        yield from _visit(node, scope)


def _annotation(node: ast.expr | None, scope: _Scope) -> Iterator[Use]:
    yield from _all([node], replace(scope, annotation=node))


def _function(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, scope: _Scope) -> Iterator[Use]:
    given = node.args
    parameters = list(filter(None, [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]))
    yield from _all([*getattr(node, "decorator_list", []), *given.defaults, *given.kw_defaults], scope)
    for hint in [*(parameter.annotation for parameter in parameters), getattr(node, "returns", None)]:
        yield from _annotation(hint, scope)
    body: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else list(node.body)
    own, declared = _declared(body)
    inside = (scope.enclosing | own | {parameter.arg for parameter in parameters}) - declared
    yield from _all(body, _Scope(inside, deferred=True))


def _comprehension(node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp, scope: _Scope) -> Iterator[Use]:
    first, *others = node.generators
    yield from _visit(first.iter, scope)
    targets, _ = _declared(generator.target for generator in node.generators)
    results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    inside = _Scope(scope.enclosing | targets, deferred=scope.deferred)
    yield from _all([first.target, *first.ifs, *others, *results], inside)


def _declared(body: Iterable[ast.AST]) -> tuple[frozenset[str], frozenset[str]]:
    """The names that a scope sets, and those that it declares global."""
    own: set[str | None] = set()
    declared: set[str] = set()
    waiting = list(body)
    while waiting:
        own.add(name_set_by(node := waiting.pop()))
        if isinstance(node, ast.Global):
            declared.update(node.names)
        elif isinstance(node, _COMPREHENSIONS):
            own.update(inner.target.id for inner in ast.walk(node) if isinstance(inner, ast.NamedExpr))
        elif not isinstance(node, _FUNCTIONS | ast.ClassDef):
            waiting += ast.iter_child_nodes(node)
    return frozenset(filter(None, own)), frozenset(declared)

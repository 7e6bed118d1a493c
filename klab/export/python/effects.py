"""Which statements may be left out when nothing uses their names, and which code needs its module to be real."""

import ast
from collections.abc import Iterator

from klab.export.python.modules import Statement

# What klab reads from a spec or a variant.
_DECLARATIONS = {"SUITE", "AWKWARD", "CPU_SUITE", "SPACE", "MISSES", "__all__"}
# The last part of the name of a function or decorator that only computes a value.
_HARMLESS = {
    *("abs", "bool", "dict", "float", "frozenset", "int", "len", "list", "max", "min", "range", "set", "sorted"),
    *("str", "sum", "tuple", "zip", "cache", "cached_property", "classmethod", "contextmanager", "dataclass", "field"),
    *("lru_cache", "partial", "property", "staticmethod", "TypeVar", "Path", "resolve", "with_name", "with_suffix"),
    *("compile", "finfo", "inference_mode", "no_grad", "autotune", "Config", "constexpr", "heuristics", "jit"),
    *("kernel", "log", "log2", "sqrt"),
}
_INTROSPECTING_NAMES = {"exec", "eval", "globals", "__import__", "__package__", "__spec__", "__path__"}
_INTROSPECTING_ATTRIBUTES = {"sys.modules", "sys.path", "importlib.import_module", "importlib.util"}
_READERS = {"open", "read_text", "read_bytes", "load", "load_library", "CDLL", "loadtxt", "fromfile"}


def has_effects(statement: Statement) -> bool:
    """Whether running it may do more than set its names, such as register an operator or change a setting."""
    node, module = statement.node, statement.module
    if module.place.is_klab or statement.imports or isinstance(node, ast.Import | ast.ImportFrom):
        return False
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        if all(ast.unparse(target) in _DECLARATIONS for target in targets):
            return False
        if any(isinstance(part, ast.Attribute | ast.Subscript) for target in targets for part in ast.walk(target)):
            return True
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return False
    elif not isinstance(node, ast.FunctionDef | ast.ClassDef):
        return True
    return any(_last_name(called) not in _HARMLESS or _is_own(called, statement) for called in _called_at_once(node))


def introspection(statement: Statement) -> Iterator[tuple[ast.AST, str]]:
    """The places that look modules or names up as the program runs, where no bundler can follow."""
    for use in statement.uses:
        dotted = ast.unparse(use.attributes[0]) if use.attributes else ""
        if use.name in _INTROSPECTING_NAMES and not statement.module.defines(use.name):
            yield use.node, use.name
        elif dotted in _INTROSPECTING_ATTRIBUTES:
            yield use.node, dotted


def file_reads(statement: Statement) -> Iterator[ast.Call]:
    return (n for n in ast.walk(statement.node) if isinstance(n, ast.Call) and _last_name(n.func) in _READERS)


def _called_at_once(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, ast.Call):
        yield node.func
    yield from (one for one in getattr(node, "decorator_list", []) if not isinstance(one, ast.Call))
    if isinstance(node, ast.FunctionDef):
        children: list[ast.AST] = [*node.decorator_list, node.args]
    else:
        children = [node.args] if isinstance(node, ast.Lambda) else list(ast.iter_child_nodes(node))
    for child in children:
        yield from _called_at_once(child)


def _is_own(called: ast.expr, statement: Statement) -> bool:
    module = statement.module
    return isinstance(called, ast.Name) and module.defines(called.id) and called.id not in module.imported


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""

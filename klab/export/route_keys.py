"""The key under which an exported file remembers a route: all that the choice reads, since each read takes time."""

import ast
import re

from klab.export.python.linking import Program
from klab.export.python.modules import Library

# What an attribute of a tensor depends on.
_READS = {
    **dict.fromkeys(("shape", "size", "numel", "dim", "ndim"), ("shape",)),
    **dict.fromkeys(("dtype", "element_size", "itemsize", "is_floating_point", "is_complex"), ("dtype",)),
    "stride": ("stride()",),
    "is_contiguous": ("shape", "stride()"),
}
_FLAG = re.compile(r"torch\.backends\.[\w.]+\.(allow_\w+|fp32_precision|deterministic|benchmark|enabled)")
_MATMUL_PRECISION = "get_float32_matmul_precision"


def key_of_one(case_of: ast.stmt | None, tensor: str) -> str:
    """For a `case_of` of one parameter. If that is passed on, or used in another way, all of it counts."""
    if isinstance(case_of, ast.FunctionDef) and not case_of.decorator_list:
        (parameter,) = case_of.args.posonlyargs + case_of.args.args
        nodes = [node for statement in case_of.body for node in ast.walk(statement)]
        attributes = {node.value: node.attr for node in nodes if isinstance(node, ast.Attribute)}
        used = [attributes.get(node, "") for node in nodes if isinstance(node, ast.Name) and node.id == parameter.arg]
        if used and all(attribute in _READS for attribute in used):
            return ", ".join(sorted({f"{tensor}.{read}" for attribute in used for read in _READS[attribute]}))
    return f"kind_of({tensor})"


def settings_read(program: Program) -> list[str] | None:
    """Expressions for the settings of torch that the program reads. None if it reaches one in another way."""
    nodes = [node for one in program.kept for node in ast.walk(one.node) if isinstance(node, ast.Attribute)]
    names = {ast.unparse(node) for node in {*nodes} - {node.value for node in nodes}}
    symbols = [reference.symbol for references in program.kept.values() for reference in references]
    names |= {f"from {one.module}.{one.member}" for one in symbols if isinstance(one, Library)}
    settings = sorted(name for name in names if "backends" in name.split(".") or name.endswith(_MATMUL_PRECISION))
    if not all(_FLAG.fullmatch(name) or name == f"torch.{_MATMUL_PRECISION}" for name in settings):
        return None
    return [name + "()" * name.endswith(_MATMUL_PRECISION) for name in settings]

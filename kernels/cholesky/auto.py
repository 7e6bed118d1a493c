"""The fastest variant that keeps float32 accuracy: `registers`, `block`, `dataflow`, and `panels` for the largest."""

from typing import Any

from . import block, dataflow, registers

_PANELS_FROM = 5120


def route(case: Any) -> str:
    if not registers.unsupported(case):
        return "registers"
    if not block.unsupported(case):
        return "block"
    if dataflow.unsupported(case):
        return "torch"
    return "panels" if case.n >= _PANELS_FROM else "dataflow"

"""The fastest variant that keeps float32 accuracy: `registers`, `block`, `dataflow`, and `panels` for the largest."""

from typing import Any

from . import block, dataflow, registers

# Wide panels pay once there are several of them, and arithmetic outweighs the serial chain.
_PANELS_FROM_N = 3072
_PANELS_FROM_WORK = 2.0e11


def route(case: Any) -> str:
    if not registers.unsupported(case):
        return "registers"
    if not block.unsupported(case):
        return "block"
    if dataflow.unsupported(case):
        return "torch"
    return "panels" if case.n >= _PANELS_FROM_N and case.batch * case.n**3 >= _PANELS_FROM_WORK else "dataflow"

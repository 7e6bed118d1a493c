"""The fastest variant that keeps float32 accuracy: `registers`, `block`, `dataflow`, and `panels` for the largest."""

from typing import Any

from klab import cuda

from . import block, dataflow, registers


def route(case: Any) -> str:
    if not registers.unsupported(case):
        return "registers"
    if not block.unsupported(case):
        return "block"
    if dataflow.unsupported(case):
        return "torch"
    # The tiles that are still needed take up to n² bytes. Once those are far beyond L2, cuBLAS's larger tiles win.
    return "panels" if 2 * case.n**2 > 3 * cuda.card().l2_bytes else "dataflow"

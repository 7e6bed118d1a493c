"""The fastest variant at full accuracy: `registers`, `block`, `dataflow` and `panels` by size, or else `float64`."""

from typing import Any

from klab import cuda

from . import block, dataflow, float64, panels, registers
from ._fast.registers.registers import is_always_built


def route(case: Any) -> str:
    if not float64.unsupported(case):
        return "float64"
    if not registers.unsupported(case) and _is_worth_a_build(case):
        return "registers"
    if not block.unsupported(case):
        return "block"
    if dataflow.unsupported(case):
        return "torch"
    # The tiles that are still needed take up to n² bytes. Once those are beyond L2, larger tiles win.
    return "panels" if case.n**2 > cuda.card().l2_bytes and not panels.unsupported(case) else "dataflow"


def _is_worth_a_build(case: Any) -> bool:
    """While `block` takes a batch in one wave, its time is that of a launch too."""
    return is_always_built(case.n) or case.batch > 4 * cuda.card().sm_count

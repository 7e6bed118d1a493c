"""The fastest variant that keeps float32 accuracy: `registers`, then `dataflow`, and `panels` for the largest."""

from typing import Any

from . import dataflow, registers

_PANELS_FROM = 6144


def route(case: Any) -> str:
    if not registers.unsupported(case):
        return "registers"
    if dataflow.unsupported(case):
        return "torch"
    return "panels" if case.n >= _PANELS_FROM else "dataflow"

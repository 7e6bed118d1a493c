"""The fastest variant that keeps float32 accuracy: `warp` for the smallest matrices, then `dataflow`."""

from typing import Any

from . import dataflow, warp


def route(case: Any) -> str:
    if not warp.unsupported(case):
        return "warp"
    return "torch" if dataflow.unsupported(case) else "dataflow"

"""The implicit GEMM on Hopper's asynchronous tensor cores, in blocks that stay on their SMs."""

from functools import lru_cache
from math import gcd
from typing import Any, Literal

import torch
from torch import Tensor

from klab import cuda

from .._conv.families import ITEM_BYTES
from .._conv.launching import PLANS_KEPT, VECTOR_BYTES, ceil_div
from ._problem import NEEDS_TF32, Key, Pair, Plan, Problem, execute, tf32_allowed
from ._strips import THREADS, Strips, Weights, choose
from ._tiling import choose as choose_tiling
from .direct import plan as direct_plan
from .implicit_gemm import plan as implicit_gemm_plan

SPACE = {"rows": [1, 2, 3, 4], "outs": [32, 64, 128], "weights": ["resident", "reloaded"]}

_PACKING_THREADS = 256
_NEEDS_HOPPER = "its instructions are those of sm_90 alone"
_ODD_WIDTH = "it copies the rows of x in words of 4 bytes"
_TOO_LARGE = "a patch with its inputs and weights does not fit in a block"


def unsupported(case: Any, rows: int, outs: int, depth: int, weights: Weights) -> str | None:
    item_bytes, card = ITEM_BYTES[case.dtype], cuda.card()
    if card.arch != 90:
        return _NEEDS_HOPPER
    if case.dtype == "float32" and not tf32_allowed():
        return NEEDS_TF32
    if case.width * item_bytes % 4:
        return _ODD_WIDTH
    return None if choose(case.layer(), item_bytes, case.width, card, rows, outs, depth, weights) else _TOO_LARGE


def run(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
    *,
    rows: Literal[0, 1, 2, 3, 4] = 0,
    outs: Literal[0, 8, 16, 32, 64, 128] = 0,
    depth: Literal[0, 1, 2, 4] = 0,
    weights: Literal["either", "resident", "reloaded"] = "either",
) -> Tensor:
    """`rows` of places a patch, `outs` channels a block, `depth` × 32 bytes of channels a stage. 0 is automatic."""
    if x.dtype is torch.float32 and not tf32_allowed():
        raise ValueError(f"wgmma cannot take this layer: {NEEDS_TF32}")
    knobs = (rows, outs, depth, weights)
    return execute(_plan, knobs, x, weight, bias, stride, padding, output_padding, groups, dilation)


@lru_cache(PLANS_KEPT)
def _plan(key: Key, rows: int, outs: int, depth: int, weights: Weights) -> Plan:
    p = Problem.of(key)
    layer, item_bytes, card = p.layer, p.x.dtype.itemsize, cuda.card(p.device)
    if card.arch != 90:
        raise ValueError(f"wgmma cannot take this layer: {_NEEDS_HOPPER}")
    if strips := choose(layer, item_bytes, p.x.alignment(3), card, rows, outs, depth, weights):
        return _launches(p, strips)
    # A route is chosen by sizes alone, so a view that is less aligned than they suggest must still be served.
    if not choose(layer, item_bytes, layer.columns.size, card, rows, outs, depth, weights):
        reason = _ODD_WIDTH if layer.columns.size * item_bytes % 4 else _TOO_LARGE
        raise ValueError(f"wgmma cannot take this layer: {reason}")
    return implicit_gemm_plan(key, 0, 0, 0, 0) if choose_tiling(layer, item_bytes, card) else direct_plan(key)


def _launches(p: Problem, s: Strips) -> Plan:
    layer = p.layer
    filters: dict[str, Any] = {
        **p.taps,
        "ROW_PADDING": layer.rows.padding,
        "COLUMN_PADDING": layer.columns.padding,
        "OUTS": s.outs,
        "DEPTH": s.depth,
        "WHOLE_STAGES": s.has_whole_stages,
    }
    kernel = p.kernel(
        "wgmma",
        **filters,
        ROWS=s.rows,
        SPAN=s.span,
        CHUNK=s.chunk,
        RING=s.ring,
        RESIDENT=s.resident,
        TICKETS=s.tickets,
        BIAS=p.bias,
        WHOLE_OUTS=layer.group_out % s.outs == 0,
        STORED=gcd(layer.columns.outputs, 2 * layer.columns.stride, VECTOR_BYTES // s.item_bytes),
        TRADED=s.traded,
    )
    sizes = (*p.sizes, s.across, s.bands, s.pitch, s.tiles, s.head_start)
    main = kernel.prepare(s.blocks, THREADS, *sizes, shared=s.shared_bytes)
    if s.resident:
        return Plan(layer.output_shape, main, counters=s.filters * s.tickets)
    packing = p.kernel("pack_filters", **filters, THREADS=_PACKING_THREADS).prepare(
        s.filters * s.stages * s.depth * ceil_div(s.step_taps * s.outs, _PACKING_THREADS),
        _PACKING_THREADS,
        layer.group_in,
        layer.group_out,
    )
    return Plan(layer.output_shape, main, packing, s.filters * s.stages * s.stage_weight_bytes // 4, counters=0)

"""A matrix product on tensor cores for each stride phase, which reads and writes NCHW and so changes no layout."""

from functools import lru_cache
from typing import Any, Literal

import torch
from torch import Tensor

from klab import cuda

from .._conv.families import ITEM_BYTES
from .._conv.launching import PLANS_KEPT
from ._problem import NEEDS_TF32, Key, Pair, Plan, Problem, execute, tf32_allowed
from ._tiling import choose

SPACE = {"warps": [4, 8], "pixels": [32, 64], "depth": [1, 2, 4]}

_TOO_LARGE = "one step of its taps or their inputs does not fit in a block"


def unsupported(case: Any, warps: int, pixels: int, depth: int, columns: int) -> str | None:
    if case.dtype == "float32" and not tf32_allowed():
        return NEEDS_TF32
    return (
        None if choose(case.layer(), ITEM_BYTES[case.dtype], cuda.card(), warps, pixels, depth, columns) else _TOO_LARGE
    )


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
    warps: Literal[0, 2, 4, 8] = 0,
    pixels: Literal[0, 32, 64] = 0,
    depth: Literal[0, 1, 2, 4] = 0,
    columns: int = 0,
) -> Tensor:
    """`warps` and `columns` a block, `pixels` a warp, `depth` × 32 bytes of channels a stage. 0 is automatic."""
    if x.dtype is torch.float32 and not tf32_allowed():
        raise ValueError(f"implicit_gemm cannot take this layer: {NEEDS_TF32}")
    return execute(
        plan, (warps, pixels, depth, columns), x, weight, bias, stride, padding, output_padding, groups, dilation
    )


@lru_cache(PLANS_KEPT)
def plan(key: Key, warps: int, pixels: int, depth: int, columns: int) -> Plan:
    p = Problem.of(key)
    layer = p.layer
    t = choose(layer, p.x.dtype.itemsize, cuda.card(p.device), warps, pixels, depth, columns)
    if t is None:
        raise ValueError(f"implicit_gemm cannot take this layer: {_TOO_LARGE}")
    layout: dict[str, Any] = {**p.taps, "PHASES": t.phases, "CHANNEL_TILES": t.channel_tiles, "DEPTH": t.depth}
    kernel = p.kernel(
        "implicit_gemm",
        **layout,
        PIXEL_WARPS=t.pixel_warps,
        PIXEL_TILES=t.pixel_tiles,
        SLOTS=t.slots,
        WHOLE_STAGES=t.has_whole_stages,
        WHOLE_CHANNELS=layer.group_out % (16 * t.channel_tiles) == 0,
    )
    paddings = (layer.rows.padding, layer.columns.padding)
    shifts = {"ROW_SHIFT": paddings[0] % layer.rows.stride, "COLUMN_SHIFT": paddings[1] % layer.columns.stride}
    packing = p.kernel("pack_weights", **layout, **shifts)
    weight_tiles = t.channel_blocks * t.stages * t.depth * t.channel_tiles
    return Plan(
        layer.output_shape,
        kernel.prepare(t.blocks, t.threads, *p.sizes, *paddings, *t.box, shared=t.shared_bytes),
        packing.prepare(weight_tiles, 128, layer.group_in, layer.group_out),
        packed_words=t.blocks_a_box * t.stages * t.stage_weight_bytes // 4,
    )

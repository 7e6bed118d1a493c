"""A patch of outputs a thread, in float32 registers: for depthwise layers and those with few channels."""

from functools import lru_cache
from math import gcd, prod
from typing import Any

from torch import Tensor

from .._conv.launching import PLANS_KEPT, VECTOR_BYTES, ceil_div, require_positive, require_whole_warps
from ._geometry import Layer
from ._problem import Key, Pair, Plan, Problem, execute

SPACE = {"outputs": [16, 32, 64], "threads": [128, 256]}

_MOST_PHASES = 64
_MOST_TAPS = 256
_MOST_WINDOW = 400
_MOST_OUTS = 4


def unsupported(case: Any) -> str | None:
    return beyond_registers(case.layer())


def beyond_registers(layer: Layer) -> str | None:
    rows, columns = layer.rows, layer.columns
    if rows.stride * columns.stride > _MOST_PHASES:
        return f"a thread holds every phase, and {_MOST_PHASES} at most"
    if rows.k * columns.k > _MOST_TAPS or (rows.halo + 1) * (columns.halo + 1) > _MOST_WINDOW:
        return f"it unrolls up to {_MOST_TAPS} taps over up to {_MOST_WINDOW} inputs"
    return None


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
    outputs: int = 0,
    threads: int = 128,
) -> Tensor:
    """A thread takes about `outputs` outputs; 0 chooses by the dtype."""
    return execute(_plan, (outputs, threads), x, weight, bias, stride, padding, output_padding, groups, dilation)


@lru_cache(PLANS_KEPT)
def _plan(key: Key, outputs: int, threads: int) -> Plan:
    p = Problem.of(key)
    outputs = outputs or (32 if p.x.dtype.itemsize == 4 else 16)
    require_positive(outputs=outputs)
    require_whole_warps(threads)
    layer, rows, columns = p.layer, p.layer.rows, p.layer.columns
    if reason := beyond_registers(layer):
        raise ValueError(f"stencil cannot take this layer: {reason}")

    # A patch is first as wide as one store, then takes channels, and last grows taller.
    vector = VECTOR_BYTES // p.x.dtype.itemsize
    across = max(1, gcd(columns.outputs, vector) // columns.stride)
    room = max(1, outputs // (across * columns.stride * rows.stride))
    outs = max(n for n in range(1, min(room, _MOST_OUTS) + 1) if layer.group_out % n == 0)
    down = min(room // outs, 8, rows.places)
    kernel = p.kernel(
        "stencil",
        **p.taps,
        ROW_PADDING=rows.padding,
        COLUMN_PADDING=columns.padding,
        ROWS=down,
        COLUMNS=across,
        OUTS=outs,
        STORED=gcd(columns.outputs, across * columns.stride, vector),
        DEPTHWISE=layer.group_in == 1,
        STRIDED=columns.size > 1 and p.x.strides[3] != 1,
        THREADS=threads,
    )
    patches = (layer.batch, layer.out_channels // outs, ceil_div(rows.places, down), ceil_div(columns.places, across))
    return Plan(layer.output_shape, kernel.prepare(ceil_div(prod(patches), threads), threads, *p.sizes))

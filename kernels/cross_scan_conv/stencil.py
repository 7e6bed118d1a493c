"""Merges the four scans into one cross-shaped stencil that wraps at the plane's edges: one pass over memory."""

from functools import lru_cache
from math import gcd
from typing import Literal

from torch import Tensor

from .._conv.launching import PLANS_KEPT, VECTOR_BYTES, Launch, ceil_div, require_whole_warps
from . import naive
from ._problem import Key, Problem, execute

SPACE = {"rows": [2, 4, 7, 8], "threads": [128, 256], "source": ["cached", "staged"]}

_MOST_TAPS = 15  # beyond this a patch's halo overflows the registers
_SHORT_ROW_BYTES = 128
_STAGED_BYTES = 47 << 10


def run(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    rows: int = 0,
    threads: int = 128,
    source: Literal["best", "cached", "staged"] = "best",
) -> Tensor:
    """A thread takes `rows` rows (0: chosen by the height). Only planes that fit a block can be staged."""
    return execute(_plan, x, weight, bias, rows, threads, source)


@lru_cache(PLANS_KEPT)
def _plan(key: Key, rows: int, threads: int, source: str) -> Launch:
    require_whole_warps(threads)
    if rows < 0:
        raise ValueError(f"rows must be at least 0, not {rows}")
    p = Problem.of(key)
    planes, _, height, width = p.sizes
    # The stencil wraps once at most.
    if p.taps > _MOST_TAPS or min(height, width) < max(1, p.taps // 2):
        return naive.plan(key)

    item_bytes = p.x.dtype.itemsize
    if p.x.is_contiguous and (source == "staged" or (source == "best" and width * item_bytes < _SHORT_ROW_BYTES)):
        shape, patches = _patches(p, rows, gcd(width, VECTOR_BYTES // item_bytes))
        plane_bytes = height * width * item_bytes
        if group := min(threads // patches, _STAGED_BYTES // plane_bytes):
            kernel, block = p.kernel("staged", THREADS=threads, **shape), 32 * ceil_div(group * patches, 32)
            return Launch(
                kernel, ceil_div(planes, group), block, (*p.sizes, group), group * plane_bytes + 2 * VECTOR_BYTES
            )
    shape, patches = _patches(p, rows, p.x.alignment(3))
    kernel = p.kernel("cached", THREADS=threads, STRIDED=width > 1 and p.x.strides[3] != 1, **shape)
    return Launch(kernel, ceil_div(planes * patches, threads), threads, (*p.sizes, *p.x.strides))


def _patches(p: Problem, rows: int, columns: int) -> tuple[dict[str, int], int]:
    """A patch's shape, and how many cover a plane."""
    height, width = p.x.shape[2:]
    tallest = 4 if columns >= 4 else 8
    rows = min(rows, height) if rows else ceil_div(height, ceil_div(height, tallest))
    return {"ROWS": rows, "COLUMNS": columns}, ceil_div(height, rows) * (width // columns)

"""Merges the four scans into one cross-shaped stencil that wraps at the plane's edges: one pass over memory."""

from functools import lru_cache
from typing import Literal

from torch import Tensor

from .._conv.launching import PLANS_KEPT, Launch, ceil_div, require_whole_warps
from . import naive
from ._problem import Key, Problem, execute

SPACE = {"unit": ["patches", "lines"], "rows": [4, 7, 8, 14], "threads": [128, 256]}

_MOST_TAPS = 31  # beyond this the halo overflows the registers
_MOST_ROWS = 16
_PATCH_TAPS_BY_COLUMNS = {1: 3, 2: 5, 4: 7, 8: 7}  # the most for which patches beat lines
_LINE_OVERHEAD = 14  # a segment's halo and addresses cost about as much as this many of its pixels


def run(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    unit: Literal["best", "patches", "lines"] = "best",
    rows: int = 0,
    threads: int = 128,
) -> Tensor:
    """A thread takes a patch, or two lines of one. A patch has `rows` rows; 0 chooses by the plane."""
    return execute(_plan, x, weight, bias, unit, rows, threads)


@lru_cache(PLANS_KEPT)
def _plan(key: Key, unit: str, rows: int, threads: int) -> Launch:
    require_whole_warps(threads)
    if not 0 <= rows <= _MOST_ROWS:
        raise ValueError(f"rows must be from 0 to {_MOST_ROWS}, not {rows}")
    p = Problem.of(key)
    planes, _, height, width = p.sizes
    # The stencil wraps once at most.
    if p.taps > _MOST_TAPS or min(height, width) < max(1, p.taps // 2):
        return naive.plan(key)

    def patches(rows: int, columns: int) -> int:
        return planes * ceil_div(height, rows) * ceil_div(width, columns)

    columns = p.x.alignment(3)
    if unit == "best":
        unit = "patches" if p.taps <= _PATCH_TAPS_BY_COLUMNS[columns] else "lines"
    if unit == "patches":
        rows = min(rows, height) or ceil_div(height, ceil_div(height, min(8, 32 // columns)))
        patches_a_block = threads
    else:
        sides = range(1, min(height, width, rows or _MOST_ROWS) + 1)
        rows = columns = sides[-1] if rows else min(sides, key=lambda n: patches(n, n) * n * (n + _LINE_OVERHEAD))
        patches_a_block = threads // rows
    kernel = p.kernel(unit, ROWS=rows, COLUMNS=columns, THREADS=threads, STRIDED=width > 1 and p.x.strides[3] != 1)
    return Launch(kernel, ceil_div(patches(rows, columns), patches_a_block), threads, (*p.sizes, *p.x.strides))

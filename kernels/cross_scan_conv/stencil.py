"""Merges the four scans into one cross-shaped stencil that wraps at the plane's edges: one pass over memory."""

from functools import lru_cache
from math import prod
from typing import Literal

from torch import Tensor

from .._conv.launching import PLANS_KEPT, VECTOR_BYTES, ceil_div, require_whole_warps
from . import naive
from ._costs import best_tiling
from ._problem import Key, Plan, Problem, execute
from ._tiling import MOST_THREADS, Plane, Tiling

SPACE = {"unit": ["staged", "patches", "lines"], "rows": [4, 7, 8, 14], "threads": [128, 256]}

_MOST_TAPS = 31  # beyond this the halo overflows the registers
_MOST_ROWS = 16
_MOST_STAGED_TAPS = 7
_PATCH_TAPS_BY_COLUMNS = {1: 3, 2: 5, 4: 7, 8: 7}  # the most for which patches beat lines
_LINE_OVERHEAD = 14  # a segment's halo and addresses cost about as much as this many of its pixels
_SMALL_PLANE = 1024  # pixels
_LEAD_BYTES = 4 << 20  # how far ahead L2 is filled; on an H100, 2 MiB gains less and 12 MiB loses


def run(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    unit: Literal["best", "staged", "patches", "lines"] = "best",
    rows: int = 0,
    threads: int = 128,
) -> Tensor:
    """A thread takes a patch from shared memory, one from global memory, or two lines of one.

    A patch has up to `rows` rows; 0 chooses by the plane. `staged` sizes its own blocks, and leaves what it cannot take
    to the others.
    """
    return execute(_plan, x, weight, bias, unit, rows, threads)


@lru_cache(PLANS_KEPT)
def _plan(key: Key, unit: str, rows: int, threads: int) -> Plan:
    require_whole_warps(threads)
    if not 0 <= rows <= _MOST_ROWS:
        raise ValueError(f"rows must be from 0 to {_MOST_ROWS}, not {rows}")
    p = Problem.of(key)
    _, _, height, width = p.sizes
    # The stencil wraps once at most.
    if p.taps > _MOST_TAPS or min(height, width) < max(1, p.taps // 2):
        return naive.plan(key)
    if (unit == "staged" or (unit == "best" and _staging_pays(p))) and (launch := _staged(p, rows)):
        return launch
    if unit in ("best", "staged"):
        unit = "patches" if p.taps <= _PATCH_TAPS_BY_COLUMNS[p.x.alignment(3)] else "lines"
    return _direct(p, unit, rows, threads)


def _is_bound_by_arithmetic(p: Problem) -> bool:
    return p.taps > 3 and p.x.dtype.itemsize == 2


def _staging_pays(p: Problem) -> bool:
    """Rows of whole vectors need none, unless the halo is a large part of the work."""
    whole_vectors = p.x.alignment(3) * p.x.dtype.itemsize == VECTOR_BYTES
    much_halo = _is_bound_by_arithmetic(p) or (p.taps > 3 and prod(p.x.shape[2:]) < _SMALL_PLANE)
    return p.taps <= _MOST_STAGED_TAPS and (much_halo or not whole_vectors)


def _staged(p: Problem, rows: int) -> Plan | None:
    if not p.x.is_contiguous:
        return None
    _, _, height, width = p.sizes
    pixel_bytes = p.x.dtype.itemsize
    # Planes of an even number of vectors would all start in the same few banks of shared memory.
    crowded = height * width <= _SMALL_PLANE and height * width * pixel_bytes % (2 * VECTOR_BYTES) == 0
    padding = VECTOR_BYTES // pixel_bytes if crowded and not p.x.address else 0
    plane = Plane(height, width, p.taps // 2, pixel_bytes, p.x.alignment(3), padding)
    tiling = best_tiling(plane, rows or _MOST_ROWS)
    return _plan_tiling(p, tiling) if tiling else None


def _plan_tiling(p: Problem, t: Tiling) -> Plan:
    planes, channels, height, width = p.sizes
    whole_height, whole_width = t.rows == height, t.columns == width
    # Constant sizes save up to a tenth of the instructions, at the price of a build for each size.
    constant = _is_bound_by_arithmetic(p) and (t.has_whole_planes or p.taps > 5)
    constant = constant or bool(t.padding) or (whole_height and whole_width)
    kernel = p.kernel(
        "staged",
        ROWS=t.rows,
        COLUMNS=t.columns,
        ALIGNED=t.aligned,
        PARTS=t.parts > 1,
        PITCH=t.pitch if t.panel else 0,
        ORDER=",".join(map(str, t.order)),
        PADDING=t.padding,
        HEIGHT=height if constant or whole_height else 0,
        WIDTH=width if constant or whole_width else 0,
        THREADS=MOST_THREADS,
    )
    inverses = ((2**32 - 1) // max(1, divisor) for divisor in (channels, t.parts, t.panels))
    lead = _LEAD_BYTES // p.x.dtype.itemsize
    grid = ceil_div(planes, t.planes) * t.parts * t.panels
    return kernel.prepare(grid, t.block, *p.sizes, t.parts, t.panels, *inverses, lead, shared=t.shared_bytes)


def _direct(p: Problem, unit: str, rows: int, threads: int) -> Plan:
    planes, _, height, width = p.sizes

    def patches(rows: int, columns: int) -> int:
        return planes * ceil_div(height, rows) * ceil_div(width, columns)

    if unit == "patches":
        columns = p.x.alignment(3)
        rows = min(rows, height) or ceil_div(height, ceil_div(height, min(8, 32 // columns)))
        patches_a_block = threads
    else:
        sides = range(1, min(height, width, rows or _MOST_ROWS) + 1)
        rows = columns = sides[-1] if rows else min(sides, key=lambda n: patches(n, n) * n * (n + _LINE_OVERHEAD))
        patches_a_block = threads // rows
    kernel = p.kernel(unit, ROWS=rows, COLUMNS=columns, THREADS=threads, STRIDED=width > 1 and p.x.strides[3] != 1)
    return kernel.prepare(ceil_div(patches(rows, columns), patches_a_block), threads, *p.sizes, *p.x.strides)

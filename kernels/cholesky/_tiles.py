"""Launches _tiles.cu, for a whole factorization or for one wide panel at a time."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from klab import cuda

from .._linalg.batches import ceil_div, in_parts, matrices_at_once
from ._outputs import allocate, shaped_like

TILE, THREADS = 64, 128
_SOURCE = Path(__file__).with_suffix(".cu")
_STAGES_BYTES = 64 << 10
_ROWS_AT_ONCE = 512  # of tiles: enough for the resident blocks, and few enough to find their operands in L2

# Given hi and lo planes of the finished columns, from a panel's first row down, and the panel's width: their product.
History = Callable[[Tensor, Tensor, int], Tensor]


def unsupported(case: Any) -> str | None:
    return "it needs the tensor cores of sm_80 or later" if cuda.card().arch < 80 else None


@lru_cache(maxsize=1024)
def kernel(source: Path, name: str, n: int, strides: tuple[int, ...], aligned: bool, **defines: int) -> cuda.Kernel:
    pairs = aligned and strides[2] == 1 and n % 2 == strides[0] % 2 == strides[1] % 2 == 0
    return cuda.kernel(source, name, PAIRS=int(pairs), **defines)


def factor(
    a: Tensor, group: int | None, panel_tiles: int | None = None, history: History | None = None
) -> tuple[Tensor, Tensor]:
    matrices, result, info = allocate(a)
    batch, n, _ = matrices.shape
    if not (batch and n):
        return shaped_like(a, result, info)
    strides, tiles = matrices.stride(), ceil_div(n, TILE)
    launch = kernel(_SOURCE, "cholesky_tiles", n, strides, matrices.data_ptr() % 8 == 0)
    side, step = (tiles - 1) * TILE, panel_tiles or tiles
    at_once = matrices_at_once(batch, 4 * n * n, 4 * side * (side + TILE))
    group = group or ceil_div(at_once, ceil_div(at_once * tiles, _ROWS_AT_ONCE))
    scratch = a.new_empty(at_once, side + TILE, side)  # for each matrix, the corners and then both planes
    for part, part_result, part_info in in_parts(at_once, matrices, result, info):
        count = part.shape[0]
        counters = info.new_zeros((count + 1) * tiles)
        tensors: tuple[Any, ...] = (part, *strides, part_result, part_info, scratch, counters)
        for first in range(0, tiles, step):
            last, done = min(first + step, tiles), first * TILE
            product = None
            if first and history:
                planes = scratch[:count, TILE:].view(torch.float16).view(count, 2, side, side)
                hi, lo = planes[:, :, done - TILE :, :done].unbind(1)
                product = history(hi, lo, (last - first) * TILE)
            blocks = count * (1 + (last - first) * (2 * tiles - first - last - 1) // 2)
            launch(blocks, THREADS, *tensors, product, count, min(group, count), n, first, last, shared=_STAGES_BYTES)
    return shaped_like(a, result, info)

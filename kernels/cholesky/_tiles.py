"""Launches _tiles.cu, for a whole factorization or for one wide panel at a time."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from klab import cuda

from .._linalg.batches import as_batch, ceil_div, in_parts, matrices_at_once

TILE = 64
_SOURCE = Path(__file__).with_suffix(".cu")
_THREADS, _STAGES_BYTES = 128, 64 << 10

# Given hi and lo planes of the finished columns, from a panel's first row down, leaves their product in the panel.
History = Callable[[Tensor, Tensor, Tensor], None]


def unsupported(case: Any) -> str | None:
    return "it needs the tensor cores of sm_80 or later" if cuda.card().arch < 80 else None


@lru_cache(maxsize=1024)
def _kernel(n: int, strides: tuple[int, ...], aligned: bool, unroll: int) -> cuda.Kernel:
    pairs = aligned and strides[2] == 1 and n % 2 == strides[0] % 2 == strides[1] % 2 == 0
    return cuda.kernel(_SOURCE, "cholesky_tiles", PAIRS=int(pairs), SINGLE=int(n <= TILE), UNROLL=unroll)


def factor(
    a: Tensor, group: int | None, unroll: int, panel_tiles: int | None = None, history: History | None = None
) -> tuple[Tensor, Tensor]:
    matrices = as_batch(a)
    batch, n, _ = matrices.shape
    result = a.new_empty(batch, n, n)
    info = (a.new_empty if n else a.new_zeros)(batch, dtype=torch.int32)
    strides = matrices.stride()
    kernel = _kernel(n, strides, matrices.data_ptr() % 8 == 0, unroll)
    if 0 < n <= TILE:
        kernel(batch, _THREADS, matrices, *strides, result, info, None, None, batch, 1, n, 0, 1)
    elif n and batch:
        tiles = ceil_div(n, TILE)
        side, step = (tiles - 1) * TILE, panel_tiles or tiles
        at_once = matrices_at_once(batch, 4 * n * n, 4 * side * (side + TILE))
        scratch = a.new_empty(at_once, side + TILE, side)  # for each matrix, the corners and then both planes
        for part, part_result, part_info in in_parts(at_once, matrices, result, info):
            count = part.shape[0]
            counters = info.new_zeros((count + 1) * tiles)
            for first in range(0, tiles, step):
                last, done = min(first + step, tiles), first * TILE
                if first and history:
                    planes = scratch[:count, TILE:].view(torch.float16).view(count, 2, side, side)
                    hi, lo = planes[:, :, done - TILE : n - TILE, :done].unbind(1)
                    history(hi, lo, part_result[:, done:, done : last * TILE])
                kernel(
                    count * (last - first) * (2 * tiles - first - last + 1) // 2, _THREADS,
                    part, *strides, part_result, part_info, scratch, counters,
                    count, min(group or count, count), n, first, last,
                    shared=_STAGES_BYTES,
                )  # fmt: skip
    return (result, info) if matrices is a else (result.view(a.shape), info.view(a.shape[:-2]))

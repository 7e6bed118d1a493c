"""Launches dataflow.cu, for a whole factorization or for some of its columns."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from klab import cuda

from ...._linalg.batches import ceil_div
from ...._linalg.scratch import cleared_scratch
from ..tiles.tiles import THREADS, TILE, kernel

_CORNER_WORDS, _TILE_WORDS = 2560, TILE * TILE


class Scratch(NamedTuple):
    """Counters, and then for each matrix its corners and its planes: at most half the size of a large matrix."""

    skip: int
    corner_words: int
    words: int
    new: Callable[[Tensor], Tensor]


def scratch_for(batch: int, n: int) -> Scratch:
    tiles = ceil_div(n, TILE)
    corner_words = (tiles - 1) * _CORNER_WORDS
    words = corner_words + tiles * (tiles - 1) // 2 * _TILE_WORDS
    skip, new = cleared_scratch((batch + 1) * tiles, batch * words)
    return Scratch(skip, corner_words, words, new)


def _group(batch: int, tiles: int, card: cuda.Card) -> int:
    """Enough matrices to keep the resident blocks busy, and few enough to find their operands in L2."""
    busy = ceil_div(13 * card.sm_count, 4 * tiles)
    cached = 2 * card.l2_bytes // (3 * (tiles * TILE) ** 2)  # up to a quarter of the planes is still needed
    return ceil_div(batch, ceil_div(batch, max(1, min(busy, cached))))


def _blocks_per_sm(batch: int, tiles: int, card: cuda.Card) -> int:
    """Neighbours on an SM slow the serial chain, so there should be no more than the work needs."""
    # An average column has half the rows, and its blocks live for about 1 + tiles / 20 steps of the chain.
    return ceil_div(batch * tiles * (20 + tiles), 44 * card.sm_count)


def columns(
    shape: torch.Size,
    strides: tuple[int, ...],
    aligned: bool,
    card: cuda.Card,
    scratch: Scratch,
    group: int | None,
    first: int,
    last: int,
    by_columns: bool = False,
) -> Callable[..., None]:
    """The launch that factors the tile columns from `first` up to `last`."""
    batch, n, _ = shape
    tiles = ceil_div(n, TILE)
    together = min(batch, group or _group(batch, tiles, card))
    shared = card.shared_per_block // (_blocks_per_sm(batch, tiles, card) + 1)  # too much for one block more
    per_matrix = 1 + (last - first) * (2 * tiles - first - last - 1) // 2
    inverses = (1 / (together * per_matrix), 1 / together, 1 / (batch % together or together))
    read = (n * n, n, 1) if first else strides
    scalars = (*read, strides[0], strides[1] + strides[2], scratch.skip, batch, together, n, first, last, *inverses)
    tiles_kernel = kernel(None, n, read, aligned or first > 0, by_columns, card)
    return tiles_kernel.prepare(batch * per_matrix, THREADS, *scalars, shared=shared)


@cuda.plan_cache
def plan(
    shape: torch.Size,
    strides: tuple[int, ...],
    aligned: bool,
    dtype: torch.dtype,
    device: torch.device,
    group: int | None,
    by_columns: bool,
) -> Callable[[Tensor, Tensor, Tensor], None]:
    batch, n, _ = shape
    scratch = scratch_for(batch, n)
    launch = columns(shape, strides, aligned, cuda.card(device), scratch, group, 0, ceil_div(n, TILE), by_columns)
    return lambda a, factor, info: launch(a, a, factor, info, scratch.new(a))

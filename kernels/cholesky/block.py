"""A block factors a matrix of up to 128 × 128 in its registers, with its updates on tensor cores."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from klab import cuda

from . import _tiles
from ._outputs import allocate, shaped_like

_SOURCES = Path(__file__).with_name("block.cu"), Path(__file__).with_name("_block_hopper.cu")
LARGEST = 2 * _tiles.TILE


def unsupported(case: Any) -> str | None:
    return f"it takes n up to {LARGEST}" if case.n > LARGEST else _tiles.unsupported(case)


@lru_cache(maxsize=1024)
def _plan(
    shape: torch.Size, strides: tuple[int, ...], aligned: bool, dtype: torch.dtype, device: torch.device
) -> Callable[..., None]:
    batch, n, _ = shape
    if n > LARGEST:
        raise ValueError(f"block takes n up to {LARGEST}, not {n}")
    tiles = 1 + (n > _tiles.TILE)
    kernel = _tiles.kernel(_SOURCES, "cholesky_block", n, strides, aligned, cuda.card(device), TILES=tiles)
    return kernel.prepare(batch if n else 0, _tiles.THREADS, *strides, n)


def run(a: Tensor) -> tuple[Tensor, Tensor]:
    matrices, factor, info = allocate(a)
    _plan(matrices.shape, matrices.stride(), matrices.data_ptr() % 8 == 0, a.dtype, a.device)(matrices, factor, info)
    return shaped_like(a, factor, info)

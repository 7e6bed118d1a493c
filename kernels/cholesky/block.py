"""A block factors a matrix of up to 128 × 128 in its registers, with its updates on tensor cores."""

from pathlib import Path
from typing import Any

from torch import Tensor

from . import _tiles
from ._outputs import allocate, shaped_like

_SOURCE = Path(__file__).with_suffix(".cu")
LARGEST = 2 * _tiles.TILE


def unsupported(case: Any) -> str | None:
    return f"it takes n up to {LARGEST}" if case.n > LARGEST else _tiles.unsupported(case)


def run(a: Tensor) -> tuple[Tensor, Tensor]:
    matrices, factor, info = allocate(a)
    batch, n, _ = matrices.shape
    if n:
        strides = matrices.stride()
        kernel = _tiles.kernel(
            _SOURCE, "cholesky_block", n, strides, matrices.data_ptr() % 8 == 0, TILES=1 + (n > _tiles.TILE)
        )
        kernel(batch, _tiles.THREADS, matrices, *strides, factor, info, n)
    return shaped_like(a, factor, info)

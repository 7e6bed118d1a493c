"""A few lanes factor a matrix of up to 32 × 32 in their registers; a warp takes several."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from klab import cuda

from .._linalg.batches import ceil_div
from ._outputs import allocate, shaped_like

_SOURCE = Path(__file__).with_suffix(".cu")
LARGEST = 32
_ROWS_A_LANE = 4


def unsupported(case: Any) -> str | None:
    if cuda.card().arch < 80:
        return "it needs the asynchronous copies of sm_80 or later"
    return f"it takes n up to {LARGEST}" if case.n > LARGEST else None


@lru_cache(maxsize=1024)
def _plan(shape: torch.Size, strides: tuple[int, ...], aligned: bool, dtype: torch.dtype) -> Callable[..., None]:
    batch, n, _ = shape
    lanes, packed = 1 << (ceil_div(n, _ROWS_A_LANE) - 1).bit_length(), aligned and strides == (n * n, n, 1)
    kernel = cuda.kernel(_SOURCE, "cholesky_registers", N=n, LANES=lanes, PACKED=int(packed))
    return kernel.prepare(ceil_div(batch * lanes, 32) if n else 0, 32, *strides, batch)


def run(a: Tensor) -> tuple[Tensor, Tensor]:
    matrices, factor, info = allocate(a)
    _plan(matrices.shape, matrices.stride(), matrices.data_ptr() % 16 == 0, a.dtype)(matrices, factor, info)
    return shaped_like(a, factor, info)

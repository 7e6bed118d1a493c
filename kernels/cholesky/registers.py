"""A few lanes factor a matrix of up to 32 × 32 in their registers; a warp takes several."""

from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from klab import cuda

from .._linalg.batches import as_batch, ceil_div

SPACE = {"rows": [1, 2, 4]}

_SOURCE = Path(__file__).with_suffix(".cu")
LARGEST = 32


def unsupported(case: Any) -> str | None:
    if cuda.card().arch < 80:
        return "it needs the asynchronous copies of sm_80 or later"
    return f"it takes n up to {LARGEST}" if case.n > LARGEST else None


@lru_cache(maxsize=1024)
def _plan(n: int, rows: int, strides: tuple[int, ...], aligned: bool) -> tuple[cuda.Kernel, int]:
    lanes = 1 << (ceil_div(n, rows) - 1).bit_length()
    vectors = aligned and strides[2] == 1 and n % 4 == strides[0] % 4 == strides[1] % 4 == 0
    return cuda.kernel(_SOURCE, "cholesky_registers", N=n, LANES=lanes, VECTOR=4 if vectors else 1), 32 // lanes


def run(a: Tensor, *, rows: Literal[1, 2, 4] = 4) -> tuple[Tensor, Tensor]:
    """`rows` is how many rows a lane holds."""
    matrices = as_batch(a)
    batch, n, _ = matrices.shape
    factor = a.new_empty(batch, n, n)
    info = (a.new_empty if n else a.new_zeros)(batch, dtype=torch.int32)
    if n:
        strides = matrices.stride()
        kernel, per_block = _plan(n, rows, strides, matrices.data_ptr() % 16 == 0)
        kernel(ceil_div(batch, per_block), 32, matrices, *strides, factor, info, batch)
    return (factor, info) if matrices is a else (factor.view(a.shape), info.view(a.shape[:-2]))

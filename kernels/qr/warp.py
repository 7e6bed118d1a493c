"""A warp, or part of one, factors a matrix of up to 32 columns in its registers, a column a lane."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from torch import Tensor

from klab import cuda

from .._linalg.batches import as_batch, ceil_div

_SOURCE = Path(__file__).with_suffix(".cu")
THREADS = 64
MOST_ROWS, MOST_COLUMNS = 64, 32


def unsupported(case: Any) -> str | None:
    fits = case.rows <= MOST_ROWS and case.n <= MOST_COLUMNS
    return None if fits else f"it takes at most {MOST_ROWS} rows and {MOST_COLUMNS} columns"


@lru_cache(maxsize=1024)
def plan(source: Path, name: str, m: int, n: int) -> tuple[cuda.Kernel, int]:
    """A kernel that holds a column a lane, and how many matrices a block of it takes."""
    lanes = 1 << (n - 1).bit_length()
    return cuda.kernel(source, name, ROWS=8 * ceil_div(m, 8) if m > 4 else 4, LANES=lanes), THREADS // lanes


def run(a: Tensor) -> tuple[Tensor, Tensor]:
    matrices = as_batch(a)
    batch, m, n = matrices.shape
    h, tau = a.new_empty(batch, m, n), a.new_empty(batch, min(m, n))
    if m and n:
        kernel, per_block = plan(_SOURCE, "qr_warp", m, n)
        kernel(ceil_div(batch, per_block), THREADS, matrices, *matrices.stride(), h, tau, batch, m, n)
    return (h, tau) if matrices is a else (h.view(a.shape), tau.view(*a.shape[:-2], min(m, n)))

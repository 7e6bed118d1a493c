"""Blocked Householder: a block factors each panel in shared memory, and cuBLAS applies it in compact-WY form."""

from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from klab import cuda

from ._blocked import MISSES, factor

__all__ = ["MISSES", "run", "unsupported"]

_PANEL = cuda.kernel(Path(__file__).with_suffix(".cu"), "qr_shared_panel")
_WIDTH, _WARPS = 32, 16
_ROW_BYTES, _OTHER_SHARED_BYTES = 4 * _WIDTH, 7 << 10


def unsupported(case: Any) -> str | None:
    most = (cuda.card().shared_per_block - _OTHER_SHARED_BYTES) // _ROW_BYTES
    return f"a panel of more than {most} rows does not fit in this card's shared memory" if case.rows > most else None


def _panel(h: Tensor, tau: Tensor) -> tuple[Tensor, Tensor]:
    batch, rows, width = h.shape
    v, t = h.new_empty(batch, rows, width), h.new_empty(batch, width, width)
    _PANEL(batch, (_WIDTH, _WARPS), h, *h.stride()[:2], tau, tau.stride(0), v, t, rows, width, shared=rows * _ROW_BYTES)
    return v, t


def run(a: Tensor, *, update: Literal["fp32", "tf32"] = "fp32") -> tuple[Tensor, Tensor]:
    return factor(a, _panel, _WIDTH, update)

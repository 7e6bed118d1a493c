"""Right-looking blocked Householder QR: factor a panel, then apply it to the rest as I − V·T·Vᵀ."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from klab import cuda

from .._linalg.batches import as_batch

Math = Literal["fp32", "tf32"]
# Factors a panel of H in place, fills in its part of tau, and returns V and T.
Panel = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

MISSES = [{"when": {"update": ["tf32"]}, "reason": "TF32 products keep 11 bits"}]


def factor(a: Tensor, panel: Panel, width: int, math: Math) -> tuple[Tensor, Tensor]:
    h = as_batch(a).clone(memory_format=torch.contiguous_format)
    batch, m, n = h.shape
    tau = h.new_empty(batch, min(m, n))
    for first in range(0, min(m, n) if batch else 0, width):
        last = min(first + width, m, n)
        v, t = panel(h[:, first:, first:last], tau[:, first:last])
        if last < n:
            _apply(v, t, h[:, first:, last:], math)
    return h.view(a.shape), tau.view(*a.shape[:-2], min(m, n))


def _apply(v: Tensor, t: Tensor, trailing: Tensor, math: Math) -> None:
    w, y = trailing.new_empty(2, len(v), v.shape[2], trailing.shape[2])
    cuda.gemm(v.mT, trailing, w, math=math)
    cuda.gemm(t.mT, w, y)
    cuda.gemm(v, y, trailing, alpha=-1, beta=1, math=math)

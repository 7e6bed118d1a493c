"""Matrix products in each precision that an update may use.

A split writes x as hi + lo in 16-bit numbers. `x3` sums lo·hi + hi·lo + hi·hi, which keeps 22 bits in fp16 and 16 in
bf16; `x2` splits only the left operand. fp16 has little range, so its callers first scale by powers of two.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from klab import cuda

from .batches import ceil_div

Math = Literal["fp32", "tf32", "fp16", "bf16", "fp16x2", "fp16x3", "bf16x3"]

_SPLIT = cuda.kernel(Path(__file__).with_suffix(".cu"), "split_operand")
_ROWS_A_BLOCK = 8
_ALIGNMENT = 8  # cuBLAS's fast kernels want rows that start every 16 bytes
_DEPTH = 1024  # tensor cores truncate as they add, so longer sums are finished in ordinary float32


@dataclass(frozen=True)
class Operand:
    """A batch of matrices, times `scale`, in the form that `math` multiplies."""

    math: Math
    hi: Tensor
    lo: Tensor | None = None
    scale: float = 1.0

    @property
    def mT(self) -> "Operand":
        return Operand(self.math, self.hi.mT, None if self.lo is None else self.lo.mT, self.scale)

    def rows(self, chosen: slice) -> "Operand":
        return Operand(self.math, self.hi[:, chosen], None if self.lo is None else self.lo[:, chosen], self.scale)


def needs_scaling(math: Math) -> bool:
    return math.startswith("fp16")


def operand(x: Tensor, math: Math, *, left: bool, scale: float = 1.0) -> Operand:
    """`scale` is a power of two that keeps a 16-bit `lo` from underflowing. A `left` operand serves on either side."""
    if math in ("fp32", "tf32"):
        return Operand(math, x)
    batch, rows, columns = x.shape
    if x.stride(2) != 1 and x.stride(1) == 1:
        return operand(x.mT, math, left=left, scale=scale).mT
    bf16, padded = math.startswith("bf16"), _ALIGNMENT * ceil_div(columns, _ALIGNMENT)
    hi = x.new_empty(batch, rows, padded, dtype=torch.bfloat16 if bf16 else torch.float16)
    lo = torch.empty_like(hi) if math.endswith("x3") or (left and math.endswith("x2")) else None
    _SPLIT(
        ceil_div(batch * rows, _ROWS_A_BLOCK), (32, _ROWS_A_BLOCK),
        x, *x.stride(), batch * rows, rows, columns, scale, bf16, hi, lo, padded // 2,
    )  # fmt: skip
    return Operand(math, hi[..., :columns], None if lo is None else lo[..., :columns], scale)


def multiply(a: Operand, b: Operand, out: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> None:
    """out = alpha·a·b + beta·out."""
    alpha /= a.scale * b.scale
    if a.lo is None:
        cuda.gemm(a.hi, b.hi, out, alpha=alpha, beta=beta, math="tf32" if a.math == "tf32" else "fp32")
        return
    # The small terms go first, where truncation costs them least.
    terms = [(a.lo, b.hi), *([(a.hi, b.lo)] if b.lo is not None and a.math.endswith("x3") else []), (a.hi, b.hi)]
    depth = a.hi.shape[2]
    for first in range(0, depth, _DEPTH):
        pieces = [(x[..., first : first + _DEPTH], y[:, first : first + _DEPTH]) for x, y in terms]
        if min(depth, _DEPTH) < min(out.shape[1:]):
            # `out` is the largest of the three, so pass over it once, with the terms side by side.
            pieces = [(_side_by_side([x for x, _ in pieces]), _side_by_side([y.mT for _, y in pieces]).mT)]
        for x, y in pieces:
            cuda.gemm(x, y, out, alpha=alpha, beta=beta)
            beta = 1.0


def _side_by_side(parts: list[Tensor]) -> Tensor:
    """Joins along the columns, without transposing anything in memory."""
    return torch.cat(parts, dim=2) if parts[0].stride(2) == 1 else torch.cat([part.mT for part in parts], dim=1).mT

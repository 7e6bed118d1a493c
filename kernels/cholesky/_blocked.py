"""The right-looking blocked driver that `baddbmm` and `tiled` share. They differ only in the trailing update."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from klab import cuda

Math = Literal["tf32", "fp32"]
Panel = Literal["inverse", "solve"]

_HARD = ["spectrum", "lowrank", "rbf", "mixed"]
MISSES = [
    {"when": {"update": ["tf32"]}, "gates": ["strict"], "reason": "TF32 products keep 11 bits"},
    {"when": {"update": ["tf32"]}, "families": _HARD, "reason": "TF32 products lose the small pivots"},
    {"when": {"panel": ["inverse"]}, "families": _HARD, "reason": "an explicit inverse magnifies rounding errors"},
]


def scaled_to_device(gpu_size: int, on_gpu: bool) -> int:
    """A CPU runs cases a sixteenth the size, so default blocks and tiles shrink alike."""
    return gpu_size if on_gpu else gpu_size // 16


def factor(
    a: Tensor, block: int | None, panel: Panel, math: Math, update: Callable[[Tensor, Tensor], None]
) -> tuple[Tensor, Tensor]:
    """`update(trailing, below)` subtracts below·belowᵀ from at least the lower triangle of `trailing`."""
    n = a.shape[-1]
    block = scaled_to_device(1024, not a.is_cpu) if block is None else block
    if block < 1:
        raise ValueError(f"block must be at least 1, not {block}")
    work = a.clone(memory_format=torch.contiguous_format).view(a.shape[:-2].numel(), n, n)
    info = torch.zeros(len(work), dtype=torch.int32, device=a.device)
    for first in range(0, n, block):
        last = min(first + block, n)
        corner, failed_at = torch.linalg.cholesky_ex(work[:, first:last, first:last])
        info = torch.where((info == 0) & (failed_at > 0), failed_at + first, info)
        work[:, first:last, first:last] = corner
        if last < n:
            below = _solve(work[:, last:, first:last], corner, panel, math)
            work[:, last:, first:last] = below
            update(work[:, last:, last:], below)
    return work.tril_().view(a.shape), info.view(a.shape[:-2])


def _solve(below: Tensor, corner: Tensor, panel: Panel, math: Math) -> Tensor:
    """below·corner⁻ᵀ. A triangular solve runs at float32 speed; a product with the inverse gets tensor cores."""
    if panel == "solve":
        return torch.linalg.solve_triangular(corner.mT, below, upper=True, left=False)
    identity = torch.eye(corner.shape[-1], device=corner.device).expand_as(corner)
    solved = torch.empty(below.shape, device=below.device)
    cuda.gemm(below, torch.linalg.solve_triangular(corner, identity, upper=False).mT, solved, math=math)
    return solved

"""Right-looking by wide panels: `dataflow` factors each, and a kernel with larger tiles applies it to the rest."""

from typing import Any

from torch import Tensor

from klab import cuda

from ._fast.outputs import allocate, shaped_like
from ._fast.sm90_panels.update import plan
from ._fast.tiles import tiles

SPACE = {"width": [512, 1024, 2048], "depth": [2048, 4096, 8192]}


def unsupported(case: Any, width: int = 2048, depth: int = 8192) -> str | None:
    if min(width, depth) < 1 or width % tiles.TILE:
        return f"width must be a positive multiple of {tiles.TILE}, and depth positive"
    return "it needs the wgmma of sm_90" if cuda.card().arch != 90 else tiles.unsupported(case)


def run(a: Tensor, *, width: int = 2048, depth: int = 8192) -> tuple[Tensor, Tensor]:
    """Columns far to the right are updated only once for every `depth`, which spares passes over them."""
    matrices, factor, info = allocate(a)
    if matrices.numel():
        aligned = matrices.data_ptr() % 8 == 0
        plan(matrices.shape, matrices.stride(), aligned, a.dtype, a.device, width, depth)(matrices, factor, info)
    return shaped_like(a, factor, info)

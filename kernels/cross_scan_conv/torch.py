"""The baseline: the four literal scans, each a grouped F.conv1d."""

import torch.nn.functional as F
from torch import Tensor

from .._conv.gates import TORCH_MISSES as MISSES

__all__ = ["MISSES", "run"]


def run(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    taps = weight.reshape(x.shape[1], 1, weight.shape[-1])

    def scan(planes: Tensor) -> Tensor:
        return F.conv1d(planes.flatten(2), taps, bias, padding=taps.shape[2] // 2, groups=len(taps)).view(planes.shape)

    return x + scan(x) + scan(x.flip(3)).flip(3) + scan(x.mT).mT + scan(x.mT.flip(3)).flip(3).mT

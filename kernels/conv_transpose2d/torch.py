"""The baseline: F.conv_transpose2d, which is cuDNN on a GPU."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from .._conv.gates import TORCH_MISSES as MISSES

__all__ = ["MISSES", "run"]


def run(*given: Any) -> Tensor:
    return F.conv_transpose2d(*given)

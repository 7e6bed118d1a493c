"""The baseline: F.conv_transpose2d, which is cuDNN on a GPU."""

from typing import Any

from .._conv.gates import TORCH_MISSES as MISSES
from .spec import reference

__all__ = ["MISSES", "run"]


def run(*given: Any) -> Any:
    return reference(*given)

"""The baseline: the four literal scans, each a grouped F.conv1d."""

from typing import Any

from .._conv.gates import TORCH_MISSES as MISSES
from .spec import reference

__all__ = ["MISSES", "run"]


def run(*given: Any) -> Any:
    return reference(*given)

"""Launches on torch's current stream."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from klab.cuda.signature import ArgumentBuffer

from .through_driver import driver_enqueuer


def enqueuer(function: Any, index: int, buffer: ArgumentBuffer, most_shared: int) -> Callable[..., None]:
    from cuda.bindings import driver

    # The public form of this costs more than the launch itself.
    current_stream, wrapped = torch._C._cuda_getCurrentRawStream, cache(driver.CUstream)
    return driver_enqueuer(function, buffer, lambda: wrapped(current_stream(index)))

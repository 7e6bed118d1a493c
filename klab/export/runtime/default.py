"""Launches on CUDA's default queue, so callers must work there too, and a CUDA graph cannot capture the call."""

from collections.abc import Callable
from typing import Any

from klab.cuda.signature import ArgumentBuffer

from .through_driver import driver_enqueuer

DEFAULT_QUEUE_ONLY = True  # for harnesses that would otherwise call it on another


def enqueuer(function: Any, index: int, buffer: ArgumentBuffer, most_shared: int) -> Callable[..., None]:
    return driver_enqueuer(function, buffer, None)

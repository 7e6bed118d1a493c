"""Scratch for kernels whose blocks wait for one another: counters that start at zero, and then room for results."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from klab import cuda

from .batches import ceil_div

_SOURCE = Path(__file__).with_suffix(".cu")
_THREADS = 128


def cleared_scratch(counters: int, words: int) -> tuple[int, Callable[[Tensor], Tensor]]:
    """Where the `words` begin, and a function that makes such a scratch on a tensor's device."""
    blocks = ceil_div(counters, _THREADS)
    clear, skip = cuda.kernel(_SOURCE, "clear_counters").prepare(blocks, _THREADS), blocks * _THREADS

    def new_scratch(like: Tensor) -> Tensor:
        scratch = like.new_empty(skip + words, dtype=torch.int32)
        clear(scratch)
        return scratch

    return skip, new_scratch

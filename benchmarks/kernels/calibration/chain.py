"""Sends each element through a chain of dependent multiplications by one. `percent` scales the chain's length."""

from pathlib import Path

import torch

from klab import cuda

_SOURCE = Path(__file__).with_suffix(".cu")
_BLOCK = 128
_LINKS_A_PERCENT = {"cuda": 15, "cpu": 50}


def run(x, *, percent=100):
    if x.is_cpu:  # an emulated kernel is never timed
        value = 1.0
        for _ in range(percent * _LINKS_A_PERCENT["cpu"]):
            value *= 1.0
        return x * value
    y, count = torch.empty_like(x), x.numel()
    cuda.kernel(_SOURCE, "chain")(-(-count // _BLOCK), _BLOCK, x, y, count, percent * _LINKS_A_PERCENT["cuda"], 1.0)
    return y

"""stencil for few channels, implicit_gemm for many, and torch where neither of them would win."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from klab import cuda

from .._conv.launching import PLANS_KEPT
from ._geometry import Layer
from ._problem import Key, Pair, Problem, key_of, tf32_allowed
from ._tiling import choose
from .stencil import beyond_registers

_FEW_CHANNELS = 4


def route(case: Any) -> str:
    return _choose(case.layer(), getattr(torch, case.dtype), tf32_allowed(), cuda.card())[0]


def route_call(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Pair) -> tuple[str, str]:
    """The variant for a call with all eight of torch's arguments and a batch of images, and the reason."""
    return _route_key(key_of(x, weight, bias, *options), tf32_allowed())


@lru_cache(PLANS_KEPT)
def _route_key(key: Key, tf32: bool) -> tuple[str, str]:
    p = Problem.of(key)
    return _choose(p.layer, p.x.dtype, tf32, cuda.card(p.device))


def _choose(layer: Layer, dtype: torch.dtype, tf32: bool, card: cuda.Card) -> tuple[str, str]:
    if min(layer.group_in, layer.group_out) <= _FEW_CHANNELS and not beyond_registers(layer):
        return "stencil", "a group has too few channels for tensor cores"
    if dtype == torch.float32 and not tf32:
        return "torch", "the cuDNN setting forbids TF32"
    if card.arch < 80 or not choose(layer, dtype.itemsize, card):
        return "torch", "no tile of the implicit GEMM fits this GPU"
    return "implicit_gemm", "a group has enough channels for tensor cores"

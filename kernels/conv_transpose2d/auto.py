"""stencil for few channels, implicit_gemm for many, and torch where neither of them would win."""

from typing import Any

import torch

from klab import cuda

from .._conv.launching import ceil_div
from ._geometry import Layer
from ._problem import tf32_allowed
from ._tiling import choose
from .stencil import beyond_registers

_FREE_PRODUCTS = 16  # an output; they hide behind its store
_TENSOR_CORE_GAIN = 6
_MOST_STENCIL_INPUTS = 16  # channels; a thread waits for each in turn
_LONGEST_LONELY_SUM = 32  # stages
_HEAVY_FLOPS = 2e10
_HEAVY_FLOPS_AN_ELEMENT = 2000


def route(case: Any) -> str:
    layer, dtype, bias, card = case.layer(), getattr(torch, case.dtype), case.bias, cuda.card()
    narrow = dtype != torch.float32
    if _has_few_channels(layer, dtype.itemsize) and not beyond_registers(layer):
        return "stencil"  # a group has too few channels for tensor cores
    if not (narrow or tf32_allowed()):
        return "torch"  # the cuDNN setting forbids TF32
    tiling = choose(layer, dtype.itemsize, card) if card.arch >= 80 else None
    if narrow and bias:  # torch rounds before it adds the bias, which misses the gate
        return "implicit_gemm" if tiling else "direct"
    if tiling is None:
        return "torch"  # no tile of the implicit GEMM fits this GPU
    if tiling.blocks < card.sm_count and tiling.stages > _LONGEST_LONELY_SUM:
        return "torch"  # the sums are long, and too few to fill the GPU
    # From Hopper on, cuDNN has faster products than mma.sync. Its strided float32 kernels gain too little from them.
    if card.arch >= 90 and _is_heavy(layer) and (narrow or layer.rows.stride == layer.columns.stride == 1):
        return "torch"  # the arithmetic outweighs cuDNN's changes of layout
    return "implicit_gemm"  # a group has enough channels for tensor cores


def _is_heavy(layer: Layer) -> bool:
    return layer.flops >= max(_HEAVY_FLOPS, _HEAVY_FLOPS_AN_ELEMENT * layer.activations)


def _has_few_channels(layer: Layer, item_bytes: int) -> bool:
    if layer.group_in * layer.rows.phase_taps * layer.columns.phase_taps <= _FREE_PRODUCTS:
        return True
    step = 32 // item_bytes
    padded = step * ceil_div(layer.group_in, step) * 16 * ceil_div(layer.group_out, 16)
    return layer.group_in <= _MOST_STENCIL_INPUTS and _TENSOR_CORE_GAIN * layer.group_in * layer.group_out <= padded

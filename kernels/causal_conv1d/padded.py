"""Pads x with zeros, then filters tiles of channels × steps in Triton. The padding costs a second pass over memory."""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

SPACE = {"channels": [16, 32, 64], "steps": [64, 128, 256]}


def unsupported(case: Any, channels: int, steps: int) -> str | None:
    if any(side < 1 or side & (side - 1) for side in (channels, steps)):
        return "a tile's channels and steps must be powers of two"
    return "it has no states, seq_idx or backward pass" if case.states or case.seq_idx or case.backward else None


def run(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    *,
    channels: int = 64,
    steps: int = 128,
) -> Tensor:
    (batch, dim, length), width = x.shape, weight.shape[1]
    padded = F.pad(x, (width - 1, 0)).contiguous()
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    tiles = batch * triton.cdiv(dim, channels) * triton.cdiv(length, steps)
    bias = None if bias is None else bias.contiguous()
    filter_tile[(tiles,)](padded, weight.contiguous(), bias, y, dim, length, width, bool(activation), channels, steps)
    return y


@triton.jit
def filter_tile(
    padded: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    dim: tl.tensor,
    length: tl.tensor,
    WIDTH: tl.constexpr,
    SILU: tl.constexpr,
    CHANNELS: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    tile, across, down = tl.program_id(0), tl.cdiv(length, STEPS), tl.cdiv(dim, CHANNELS)
    t = (tile % across * STEPS + tl.arange(0, STEPS))[None, :]
    d = (tile // across % down * CHANNELS + tl.arange(0, CHANNELS))[:, None]
    row = (tile // across // down).to(tl.int64) * dim + d
    inside = (d < dim) & (t < length)

    total = tl.zeros((CHANNELS, STEPS), tl.float32)
    if bias is not None:
        total += tl.load(bias + d, d < dim).to(tl.float32)
    for k in tl.static_range(WIDTH):
        tap = tl.load(weight + d * WIDTH + k, d < dim).to(tl.float32)
        total += tap * tl.load(padded + row * (length + WIDTH - 1) + t + k, inside).to(tl.float32)
    if SILU:
        total *= tl.sigmoid(total)
    tl.store(y + row * length + t, total.to(y.dtype.element_ty), inside)

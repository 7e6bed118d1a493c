"""Chooses the forward pass's kernel and its grid."""

from collections.abc import Callable
from functools import lru_cache
from math import gcd, prod
from typing import Any

import torch

from .._conv.launching import PLANS_KEPT, Launch, ceil_div, power_of_two_from, require_positive, require_whole_warps
from ._problem import WIDEST_UNROLLED, Problem
from ._tiles import Tiles

_TAPS_IN_REGISTERS = 32

# The launch; y's shape, strides and dtype; x's GPU, or -1; and whether there is no other. A plain tuple unpacks faster.
ForwardPlan = tuple[Callable[..., None], tuple[int, ...], tuple[int, ...], torch.dtype, int, bool]


@lru_cache(PLANS_KEPT)
def forward_plan(gpu: int, *key_and_knobs: Any) -> ForwardPlan:
    """Flat arguments are the cheapest to look up."""
    p, (threads, vectors, steps) = Problem.of(key_and_knobs[:-3]), key_and_knobs[-3:]
    plain = p.x.alignment(2) == p.vector and not (p.states or p.packed)
    threads = threads or (256 if plain else 128)  # warps that take unequal times do better in small blocks
    require_whole_warps(threads)
    require_positive(vectors=vectors, steps=steps or 1)
    x = p.x
    if p.width > WIDEST_UNROLLED:
        kernel = p.kernel("any_width", "any_width", [x], THREADS=threads, CHANNEL_LAST=p.channel_last)
        launch = Launch(kernel, ceil_div(prod(x.shape), threads), threads, ())
    elif p.channel_last:
        launch = _channel_last_forward(p, threads, steps)
    elif _forward_is_staged(p):
        tiles = Tiles.best(p)
        kernel = p.kernel("staged", "staged", [x], **tiles.defines([x]))
        grid = x.shape[0] * tiles.groups * tiles.parts
        launch = Launch(kernel, grid, tiles.block, (tiles.groups, tiles.parts), tiles.shared_bytes(2, 1))
    else:
        defines = {"WHOLE": x.alignment(2) == p.vector, "FLAT": x.has_strides(p.output_strides), "VECTORS": vectors}
        kernel = p.kernel("channel_first", "channel_first", [x], THREADS=threads, VECTOR=p.vector, **defines)
        launch = Launch(kernel, ceil_div(prod(x.shape), p.vector * vectors * threads), threads, ())
    kernel, grid, block, sizes, shared = launch
    prepared = kernel.prepare(grid, block, *x.shape, *x.strides, *sizes, shared=shared)
    given_strides = key_and_knobs[1]  # with those of axes of size 1, which a View drops
    y_strides = given_strides if x.has_strides(p.output_strides) else p.output_strides
    return prepared, x.shape, y_strides, x.dtype, gpu, gpu == 0 and torch.cuda.device_count() == 1


def _forward_is_staged(p: Problem) -> bool:
    """A vector that crosses the end of a row is filtered twice, which only a plain, narrow filter can afford."""
    if p.x.alignment(2) == p.vector:
        return p.states and p.width - 1 > p.vector
    return p.states or p.packed or p.width > 4


def _channel_last_forward(p: Problem, threads: int, steps: int) -> Launch:
    batch, dim, length = p.x.shape
    narrow_loads = p.x.alignment(1) * p.x.dtype.itemsize < 4
    channels = gcd(dim, p.vector, _TAPS_IN_REGISTERS // (1 + narrow_loads) // max(4, power_of_two_from(p.width)))
    # Short runs leave registers for more warps, but a long halo, sequence ids or few channels need more steps to pay
    # for them. Where a step is one vector or less, neighbouring threads are a run apart, so runs must be shorter still.
    steps = steps or (16 if p.width > 4 else 8 if p.packed or narrow_loads else 4 if dim > p.vector else p.vector // 2)
    defines = {"CHANNELS": channels, "ALIGNED": min(channels, p.x.alignment(1)), "STEPS": steps}
    kernel = p.kernel("channel_last", "channel_last", [p.x], THREADS=threads, **defines)
    return Launch(kernel, ceil_div(batch * ceil_div(length, steps) * (dim // channels), threads), threads, ())

"""Chooses a kernel and its grid. No choice depends on the GPU, so every card adds its sums in the same order."""

from collections.abc import Callable
from functools import lru_cache
from math import gcd, prod
from typing import Any, NamedTuple

from .._conv.launching import (
    PLANS_KEPT,
    Launch,
    Layout,
    View,
    ceil_div,
    power_of_two_from,
    require_positive,
    require_shape,
    require_whole_warps,
)
from ._problem import WIDEST_UNROLLED, Key, Problem

_TAPS_IN_REGISTERS = 32
_BACKWARD_THREADS = 128
_SUM_THREADS = 256
_SLABS_A_THREAD = 8
_ENOUGH_BLOCKS = 1024  # to fill a large GPU


class BackwardPlan(NamedTuple):
    launch: Launch
    output_strides: tuple[int, ...]
    partial_floats: int = 0
    sum_slabs: Launch | None = None


@lru_cache(PLANS_KEPT)
def forward_plan(*key_and_knobs: Any) -> tuple[Callable[..., None], tuple[int, ...] | None]:
    """The launch, and y's strides unless they are those of x. Flat arguments are the cheapest to look up."""
    p, (threads, vectors, steps) = Problem.of(key_and_knobs[:-3]), key_and_knobs[-3:]
    plain = p.x.alignment(2) == p.vector and not (p.states or p.packed)
    threads = threads or (256 if plain else 128)  # warps that take unequal times do better in small blocks
    # Short runs leave registers for more warps, but a long halo or sequence ids need more steps to pay for them.
    steps = steps or (16 if p.width > 4 else 8 if p.packed else 4)
    require_whole_warps(threads)
    require_positive(vectors=vectors, steps=steps)
    x, (batch, dim, length) = p.x, p.x.shape
    if p.width > WIDEST_UNROLLED:
        kernel = p.kernel("any_width", "any_width", [x], THREADS=threads, CHANNEL_LAST=p.channel_last)
        busy = prod(x.shape)
    elif p.channel_last:
        channels = _channels_a_thread(p, p.vector, _TAPS_IN_REGISTERS)
        defines = {"CHANNELS": channels, "ALIGNED": min(channels, x.alignment(1)), "STEPS": steps}
        kernel = p.kernel("channel_last", "channel_last", [x], THREADS=threads, **defines)
        busy = batch * ceil_div(length, steps) * (dim // channels)
    else:
        defines = {"WHOLE": x.alignment(2) == p.vector, "FLAT": x.has_strides(p.output_strides), "VECTORS": vectors}
        kernel = p.kernel("channel_first", "channel_first", [x], THREADS=threads, **defines)
        busy = ceil_div(prod(x.shape), p.vector * vectors)
    y_strides = None if x.has_strides(p.output_strides) else p.output_strides
    return kernel.prepare(ceil_div(busy, threads), threads, *x.shape, *x.strides), y_strides


@lru_cache(PLANS_KEPT)
def backward_plan(key: Key, grad_y: Layout, steps: int, rounds: int) -> BackwardPlan:
    p = Problem.of(key)
    steps = steps or 16
    require_positive(steps=steps, rounds=rounds)
    require_shape("grad_y", grad_y[0], p.x.shape)
    if grad_y[2] != p.x.dtype:
        raise TypeError(f"grad_y must be {p.x.dtype}, as x is, not {grad_y[2]}")
    views, (batch, dim, length) = [p.x, View.of(grad_y)], p.x.shape
    threads, wide = _BACKWARD_THREADS, p.width > WIDEST_UNROLLED

    def pieces(size: int, slack: int = 0) -> int:
        """Into how many pieces a channel falls, its initial states included."""
        return batch * (ceil_div(length + slack, size) + p.states * ceil_div(p.width - 1, size))

    block: int | tuple[int, int]
    if wide:
        kernel = p.kernel("any_width", "any_width_backward", views, THREADS=threads, CHANNEL_LAST=p.channel_last)
        block, across, all_rounds = threads, dim, pieces(threads)
    elif p.channel_last:
        channels = _channels_a_thread(p, p.vector // (2 if steps <= 8 else 4), _TAPS_IN_REGISTERS // 2)
        defines = {"CHANNELS": channels, "ALIGNED": min(channels, *(v.alignment(1) for v in views)), "STEPS": steps}
        kernel = p.kernel("channel_last_backward", "channel_last_backward", views, THREADS=threads, **defines)
        lanes = min(32, power_of_two_from(dim // channels))
        block, across = (lanes, threads // lanes), ceil_div(dim, lanes * channels)
        all_rounds = ceil_div(pieces(steps), threads // lanes)
    else:
        whole = all(view.alignment(2) == p.vector for view in views)
        kernel = p.kernel("channel_first_backward", "channel_first_backward", views, THREADS=threads, WHOLE=whole)
        vectors = pieces(p.vector, 0 if whole else p.vector - 1)
        block = max(32, min(threads, power_of_two_from(vectors) // 2))
        across, all_rounds = dim, ceil_div(vectors, block)

    slabs = max(1, ceil_div(all_rounds, rounds), min(all_rounds, _ENOUGH_BLOCKS // max(1, across)))
    rounds = max(1, ceil_div(all_rounds, slabs))
    slabs = ceil_div(all_rounds, rounds)
    sizes = (*p.x.shape, *p.x.strides, *views[1].strides, rounds)
    plan = BackwardPlan(Launch(kernel, across * slabs, block, sizes), p.output_strides)
    if slabs == 1 and not wide:
        return plan
    sums, sharers = dim * (p.width + 1), min(_SUM_THREADS, power_of_two_from(slabs // _SLABS_A_THREAD))
    kernel = Problem(p.x, p.width, p.weight_type, False, False, False).kernel(
        "sum_slabs", "sum_slabs", [], THREADS=_SUM_THREADS
    )
    side = _SUM_THREADS // sharers
    return plan._replace(
        partial_floats=slabs * sums, sum_slabs=Launch(kernel, ceil_div(sums, side), (side, sharers), (dim, slabs))
    )


def _channels_a_thread(p: Problem, most: int, taps: int) -> int:
    return gcd(p.x.shape[1], most, taps // power_of_two_from(p.width))

"""Chooses the backward pass's kernel and its grid."""

from collections.abc import Callable
from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

import torch

from klab import cuda

from .._conv.launching import (
    PLANS_KEPT,
    SHARED_BYTES,
    VECTOR_BYTES,
    Layout,
    View,
    ceil_div,
    power_of_two_from,
    require_positive,
    require_shape,
)
from ._problem import WIDEST_UNROLLED, Key, Problem
from ._slabs import PROCESSORS, Work, sum_slabs
from ._tiles import Tiles

_THREADS = 128
_WARPS = _THREADS // 32
_FEW_STEPS = 3072  # of a channel, over the batch
_SHORT_ROW = 256
_CHUNK_STEPS, _CHUNK_CHANNELS = 8, 64
_CLUSTER = 8  # the most that every card with clusters allows
_SMALL_BYTES = 16 << 20  # of a plain float32 x, up to which a second launch costs more than staging does


class BackwardPlan(NamedTuple):
    launch: Callable[..., None]
    output_strides: tuple[int, ...]
    partial_floats: int = 0
    sum_slabs: Callable[..., None] | None = None


@lru_cache(PLANS_KEPT)
def backward_plan(key: Key, grad_y: Layout, device: torch.device, steps: int, rounds: int) -> BackwardPlan:
    p = Problem.of(key)
    require_positive(steps=steps or 1, rounds=rounds or 1)
    require_shape("grad_y", grad_y[0], p.x.shape)
    if grad_y[2] != p.x.dtype:
        raise TypeError(f"grad_y must be {p.x.dtype}, as x is, not {grad_y[2]}")
    views, wide = [p.x, View.of(grad_y)], p.width > WIDEST_UNROLLED
    if wide:
        work = _any_width_backward(p, views)
    elif p.channel_last:
        chunked = None if steps else _chunked_backward(p, views, clusters=cuda.card(device).arch >= 90 and not rounds)
        work = chunked or _channel_last_backward(p, views, steps)
    else:
        work = _sliding_backward(p, views) or _channel_first_backward(p, views) or _staged_backward(p, views)

    slabs, rounds = work.cut(rounds)
    sizes = (*p.x.shape, *p.x.strides, *views[1].strides, rounds, *work.sizes)
    launch = work.kernel.prepare(work.groups * slabs, work.block, *sizes, shared=work.shared)
    if work.clustered or (slabs == 1 and not wide):
        return BackwardPlan(launch, p.output_strides)
    return BackwardPlan(launch, p.output_strides, slabs * p.x.shape[1] * (p.width + 1), sum_slabs(p, slabs))


def _any_width_backward(p: Problem, views: list[View]) -> Work:
    (batch, dim, length), threads = p.x.shape, _THREADS
    kernel = p.kernel("any_width", "any_width_backward", views, THREADS=threads, CHANNEL_LAST=p.channel_last)
    return Work(kernel, threads, dim, batch * (ceil_div(length, threads) + p.states * ceil_div(p.width - 1, threads)))


def _chunked_backward(p: Problem, views: list[View], clusters: bool) -> Work | None:
    """None unless the input is small or its rows' ends are much of the work; registers do better with the rest."""
    (batch, dim, length), element_bytes = p.x.shape, p.x.dtype.itemsize
    if p.width > 8 or dim < _CHUNK_CHANNELS or any(view.alignment(1) < p.vector for view in views):
        return None
    groups, all_rounds = ceil_div(dim, _CHUNK_CHANNELS), ceil_div(batch * ceil_div(length, _CHUNK_STEPS), _WARPS)
    options, resident = p.states or p.packed, 5 if p.width <= 4 and p.index_type(views) == "int" else 3
    blocks, rounds = groups * _CLUSTER, all_rounds / _CLUSTER
    fills_gpu = blocks <= resident * PROCESSORS and rounds >= 0.5 and (blocks >= PROCESSORS / 2 or rounds <= 8)
    small = fills_gpu and prod(p.x.shape) * element_bytes <= _SMALL_BYTES * (
        1.5 if options or element_bytes == 2 else 1
    )
    if not small and not (element_bytes == 2 and options and (p.width > 4 or length < _SHORT_ROW)):
        return None
    clustered = small and clusters
    kernel = p.kernel(
        "chunked_backward_clusters" if clustered else "chunked_backward",
        "chunked_backward",
        views,
        THREADS=_THREADS,
        BLOCKS=resident,
        CLUSTER=_CLUSTER,
        STEPS=_CHUNK_STEPS,
        WHOLE=length % _CHUNK_STEPS == dim % _CHUNK_CHANNELS == 0,
        STAGES=3 if element_bytes == 2 and small else 2,
        **dict.fromkeys(("CHANNELS", "ALIGNED", "GRAD_ALIGNED"), _CHUNK_CHANNELS // 32),
    )
    slabs = _CLUSTER if small else 0
    return Work(kernel, (32, _WARPS), groups, all_rounds, resident=resident, slabs=slabs, clustered=clustered)


def _channel_last_backward(p: Problem, views: list[View], steps: int) -> Work:
    (batch, dim, length), (x, grad_y) = p.x.shape, views
    channels, steps = gcd(dim, 2 if p.width <= 8 else 1), steps or 8
    heavy = p.width > 4 or p.states or p.packed or steps > 8 or p.index_type(views) != "int"
    threads, resident = (128, 2 if p.width > 4 and p.states and p.packed else 3) if heavy else (256, 2)
    lanes = min(32, power_of_two_from(dim // channels))
    # On a small input a second launch costs more than narrow loads do, so one large block takes all of a few channels.
    fewest_lanes = power_of_two_from(ceil_div(dim, channels * PROCESSORS))
    if one_slab := not heavy and batch * length <= _FEW_STEPS and fewest_lanes in (8, 16):
        threads, lanes, resident = 512, fewest_lanes, 1
    kernel = p.kernel(
        "channel_last_backward",
        "channel_last_backward",
        views,
        THREADS=threads,
        BLOCKS=resident,
        CHANNELS=channels,
        STEPS=steps,
        ALIGNED=min(channels, x.alignment(1)),
        GRAD_ALIGNED=min(channels, grad_y.alignment(1)) if grad_y.strides[1] == 1 else 0,
        PREFETCH=heavy and x.dtype.itemsize == 2,
        INTERLEAVED=dim * x.dtype.itemsize <= VECTOR_BYTES,
    )
    all_rounds = ceil_div(batch * ceil_div(length + p.width - 1, steps), threads // lanes)
    return Work(
        kernel, (lanes, threads // lanes), ceil_div(dim, lanes * channels), all_rounds, (), 0, resident, int(one_slab)
    )


def _sliding_backward(p: Problem, views: list[View]) -> Work | None:
    """None unless the rows are whole vectors, and their outputs cost too much to work out the halo's twice."""
    batch, dim, length = p.x.shape
    wide, vector = p.width > 4, max(p.vector, power_of_two_from(p.width - 1))
    costly = p.packed or p.states or (p.silu and wide) if p.x.dtype.itemsize == 2 else p.packed and wide
    if not costly or length % vector or any(view.alignment(2) < p.vector for view in views):
        return None
    lanes = min(32, max(8, power_of_two_from(length // vector)))
    block = lanes, min(_WARPS, max(1, ceil_div(dim * lanes, 32))) * 32 // lanes
    burdens = wide * (1 + p.packed + p.states) + (p.index_type(views) != "int")
    resident = 1 if vector > 8 else (6, 5, 4, 4, 3)[burdens]
    overlap = 2  # vectors; one would do, but would leave later slabs half a sector off
    defines = {"THREADS": _THREADS, "BLOCKS": resident, "LANES": lanes, "VECTOR": vector, "OVERLAP": overlap}
    kernel = p.kernel("sliding_backward", "sliding_backward", views, **defines)
    groups, resident = ceil_div(dim, block[1]), _resident(block, warps=_WARPS * max(2, resident))
    slabs = int(2 * PROCESSORS < groups <= resident * PROCESSORS)  # enough of them, and all in one wave
    return Work(kernel, block, groups, batch * length // vector, (groups,), 0, resident, slabs, lanes, overlap)


def _channel_first_backward(p: Problem, views: list[View]) -> Work | None:
    """None unless the rows are whole vectors, and staging would not do better."""
    batch, dim, length = p.x.shape
    if p.silu and p.width > p.vector and length >= _SHORT_ROW:  # most of the activations worked out would be the halo's
        return None
    # Two vectors at a time have less halo for their length, but fewer threads fit, which only long rows make up for.
    heavy = p.width > 4 or p.packed
    doubled = length % (2 * p.vector) == 0 and (heavy or min(length, dim) >= 1024)
    vector = p.vector * (1 + doubled)
    if any(view.alignment(2) < p.vector for view in views) or (p.states and p.width - 1 > vector):
        return None
    per_row = max(1, length // vector)
    across = per_row if per_row <= 16 else min(_THREADS, max(32, power_of_two_from(batch * per_row) // 2))
    block = across, max(1, min(dim, _THREADS // across))
    blocks = _blocks_without_spills(p, views) if doubled else 0
    defines = {"THREADS": _THREADS, "WHOLE": True, "VECTOR": vector, "BLOCKS": blocks}
    kernel = p.kernel("channel_first_backward", "channel_first_backward", views, **defines)
    groups, all_rounds = ceil_div(dim, block[1]), ceil_div(batch * per_row, across)
    warps = 16 if doubled or heavy or p.states else 32
    return Work(kernel, block, groups, all_rounds, (groups,), _row_sums_bytes(p, block), _resident(block, warps))


def _blocks_without_spills(p: Problem, views: list[View]) -> int:
    """How many blocks of channel_first_backward.cu an SM should hold; 0 where the compiler chooses as well."""
    burdens = (p.packed or p.states) + (p.index_type(views) != "int")
    if p.width <= 4:
        return 5 - burdens if burdens else 0
    return 0 if p.width > 8 else 2 if burdens else 5 if p.x.dtype.itemsize == 2 else 4


def _staged_backward(p: Problem, views: list[View]) -> Work:
    tiles = Tiles.best(p)
    all_rounds = p.x.shape[0] * tiles.parts
    buffers = 2 if all_rounds > 1 and tiles.shared_bytes(5, 3) <= SHARED_BYTES else 1
    defines = {"BUFFERS": buffers, "BLOCKS": p.packed * (2 if p.width <= 4 else 1), **tiles.defines(views)}
    kernel = p.kernel("staged_backward", "staged_backward", views, **defines)
    shared = max(tiles.shared_bytes(1 + 2 * buffers, 1 + buffers), _row_sums_bytes(p, tiles.block))
    sizes = tiles.groups, tiles.parts
    resident = _resident(tiles.block, warps=20 if p.packed and p.x.dtype.itemsize == 2 else 16)
    return Work(kernel, tiles.block, tiles.groups, all_rounds, sizes, shared, resident)


def _resident(block: tuple[int, int], warps: int) -> int:
    return warps // ceil_div(prod(block), 32)


def _row_sums_bytes(p: Problem, block: tuple[int, int]) -> int:
    across, rows = block
    return 4 * (p.width + 1) * rows * (across + 1 + ceil_div(across, 16))

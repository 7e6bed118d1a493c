"""Chooses a kernel and its grid. No choice depends on the GPU, so every card adds its sums in the same order."""

from collections.abc import Callable
from functools import lru_cache
from math import gcd, prod
from typing import Any, NamedTuple

from klab import cuda

from .._conv.launching import (
    PLANS_KEPT,
    SHARED_BYTES,
    VECTOR_BYTES,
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
from ._tiles import Tiles

_TAPS_IN_REGISTERS = 32
_BACKWARD_THREADS = 128
_SUM_THREADS = 256
_SLABS_A_THREAD = 8
_PROCESSORS = 132  # of an H100
_FEW_ROUNDS = 8
_FEW_STEPS = 3072  # of a channel, over the batch


class BackwardPlan(NamedTuple):
    launch: Launch
    output_strides: tuple[int, ...]
    partial_floats: int = 0
    sum_slabs: Launch | None = None


class _Work(NamedTuple):
    """A backward kernel before it is cut into slabs: `groups` blocks side by side have `all_rounds` rounds to do."""

    kernel: cuda.Kernel
    block: int | tuple[int, int]
    groups: int
    all_rounds: int
    sizes: tuple[int, ...] = ()
    shared: int = 0
    resident: int = 8  # blocks that an SM holds
    one_slab: bool = False


@lru_cache(PLANS_KEPT)
def forward_plan(*key_and_knobs: Any) -> tuple[Callable[..., None], tuple[int, ...] | None]:
    """The launch, and y's strides unless they are those of x. Flat arguments are the cheapest to look up."""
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
    y_strides = None if x.has_strides(p.output_strides) else p.output_strides
    return kernel.prepare(grid, block, *x.shape, *x.strides, *sizes, shared=shared), y_strides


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


@lru_cache(PLANS_KEPT)
def backward_plan(key: Key, grad_y: Layout, steps: int, rounds: int) -> BackwardPlan:
    p = Problem.of(key)
    require_positive(steps=steps or 1, rounds=rounds or 1)
    require_shape("grad_y", grad_y[0], p.x.shape)
    if grad_y[2] != p.x.dtype:
        raise TypeError(f"grad_y must be {p.x.dtype}, as x is, not {grad_y[2]}")
    views, wide = [p.x, View.of(grad_y)], p.width > WIDEST_UNROLLED
    if wide:
        work = _any_width_backward(p, views)
    elif p.channel_last:
        work = _channel_last_backward(p, views, steps)
    else:
        work = _channel_first_backward(p, views) or _staged_backward(p, views)

    slabs = ceil_div(work.all_rounds, rounds) if rounds else _slabs(work)
    rounds = max(1, ceil_div(work.all_rounds, max(1, slabs)))
    slabs = ceil_div(work.all_rounds, rounds)
    sizes = (*p.x.shape, *p.x.strides, *views[1].strides, rounds, *work.sizes)
    plan = BackwardPlan(Launch(work.kernel, work.groups * slabs, work.block, sizes, work.shared), p.output_strides)
    if slabs == 1 and not wide:
        return plan
    return plan._replace(partial_floats=slabs * p.x.shape[1] * (p.width + 1), sum_slabs=_sum_slabs(p, slabs))


def _slabs(work: _Work) -> int:
    """A block starts with a wait and ends with a sum, so there are as few as fill the GPU in whole waves."""
    slots, groups = _PROCESSORS * work.resident, max(1, work.groups)
    if work.one_slab or groups >= 2 * slots or (groups >= slots and work.all_rounds <= _FEW_ROUNDS):
        return 1
    idle = {waves: waves * slots % groups / (waves * slots) for waves in range(1, 5)}
    return min(idle, key=lambda waves: max(idle[waves], 0.1)) * slots // groups


def _any_width_backward(p: Problem, views: list[View]) -> _Work:
    (batch, dim, length), threads = p.x.shape, _BACKWARD_THREADS
    kernel = p.kernel("any_width", "any_width_backward", views, THREADS=threads, CHANNEL_LAST=p.channel_last)
    return _Work(kernel, threads, dim, batch * (ceil_div(length, threads) + p.states * ceil_div(p.width - 1, threads)))


def _channel_last_backward(p: Problem, views: list[View], steps: int) -> _Work:
    (batch, dim, length), (x, grad_y) = p.x.shape, views
    channels, steps = gcd(dim, 2 if p.width <= 8 else 1), steps or 8
    heavy = p.width > 4 or p.states or p.packed or steps > 8 or p.index_type(views) != "int"
    threads, resident = (128, 2 if p.width > 4 and p.states and p.packed else 3) if heavy else (256, 2)
    lanes = min(32, power_of_two_from(dim // channels))
    # On a small input a second launch costs more than narrow loads do, so one large block takes all of a few channels.
    fewest_lanes = power_of_two_from(ceil_div(dim, channels * _PROCESSORS))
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
    return _Work(
        kernel, (lanes, threads // lanes), ceil_div(dim, lanes * channels), all_rounds, (), 0, resident, one_slab
    )


def _channel_first_backward(p: Problem, views: list[View]) -> _Work | None:
    """None unless the rows are whole vectors, and staging would not do better."""
    batch, dim, length = p.x.shape
    if p.silu and p.width > p.vector and length >= 256:  # most of the activations worked out would be the halo's
        return None
    # Two vectors at a time have less halo for their length, but fewer threads fit, which only long rows make up for.
    heavy = p.width > 4 or p.packed
    doubled = length % (2 * p.vector) == 0 and (heavy or min(length, dim) >= 1024)
    vector = p.vector * (1 + doubled)
    if any(view.alignment(2) < p.vector for view in views) or (p.states and p.width - 1 > vector):
        return None
    per_row = max(1, length // vector)
    across = per_row if per_row <= 16 else min(_BACKWARD_THREADS, max(32, power_of_two_from(batch * per_row) // 2))
    block = across, max(1, min(dim, _BACKWARD_THREADS // across))
    blocks = _blocks_without_spills(p, views) if doubled else 0
    defines = {"THREADS": _BACKWARD_THREADS, "WHOLE": True, "VECTOR": vector, "BLOCKS": blocks}
    kernel = p.kernel("channel_first_backward", "channel_first_backward", views, **defines)
    groups, all_rounds = ceil_div(dim, block[1]), ceil_div(batch * per_row, across)
    warps = 16 if doubled or heavy or p.states else 32
    return _Work(kernel, block, groups, all_rounds, (groups,), _row_sums_bytes(p, block), _resident(block, warps))


def _blocks_without_spills(p: Problem, views: list[View]) -> int:
    """How many blocks of channel_first_backward.cu an SM should hold; 0 where the compiler chooses as well."""
    burdens = (p.packed or p.states) + (p.index_type(views) != "int")
    if p.width <= 4:
        return 5 - burdens if burdens else 0
    return 0 if p.width > 8 else 2 if burdens else 5 if p.x.dtype.itemsize == 2 else 4


def _staged_backward(p: Problem, views: list[View]) -> _Work:
    tiles = Tiles.best(p)
    all_rounds = p.x.shape[0] * tiles.parts
    buffers = 2 if all_rounds > 1 and tiles.shared_bytes(5, 2) <= SHARED_BYTES else 1
    kernel = p.kernel("staged_backward", "staged_backward", views, BUFFERS=buffers, **tiles.defines(views))
    shared = max(tiles.shared_bytes(1 + 2 * buffers, buffers), _row_sums_bytes(p, tiles.block))
    sizes = tiles.groups, tiles.parts
    return _Work(kernel, tiles.block, tiles.groups, all_rounds, sizes, shared, _resident(tiles.block, warps=16))


def _resident(block: tuple[int, int], warps: int) -> int:
    return warps // ceil_div(prod(block), 32)


def _row_sums_bytes(p: Problem, block: tuple[int, int]) -> int:
    across, rows = block
    return 4 * (p.width + 1) * rows * (across + 1 + ceil_div(across, 16))


def _sum_slabs(p: Problem, slabs: int) -> Launch:
    dim, sharers = p.x.shape[1], min(_SUM_THREADS, power_of_two_from(slabs // _SLABS_A_THREAD))
    plain = Problem(p.x, p.width, p.weight_type, False, False, False)
    kernel, side = plain.kernel("sum_slabs", "sum_slabs", [], THREADS=_SUM_THREADS), _SUM_THREADS // sharers
    return Launch(kernel, ceil_div(dim * (p.width + 1), side), (side, sharers), (dim, slabs))

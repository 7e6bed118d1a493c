"""How many blocks of a launch an SM holds at once, and what stops it from holding more."""

from collections.abc import Sequence
from math import ceil, prod

from klab.cuda import Card
from klab.records.profiles import Resources

WARP = 32
_REGISTER_UNIT = 256  # a warp gets its registers in such units, from one scheduler's part of the file
_SCHEDULERS = 4
_SHARED_UNIT = 128


def resources(
    card: Card, grid: Sequence[int], block: Sequence[int], registers: int, shared_bytes: int, spill_bytes: int | None
) -> Resources:
    warps, most_warps = ceil(prod(block) / WARP), card.threads_per_sm // WARP
    limits = {"threads": most_warps // warps, "block slots": card.blocks_per_sm}
    if registers:
        per_warp = _rounded_up(registers * WARP, _REGISTER_UNIT)
        limits["registers"] = card.registers_per_sm // _SCHEDULERS // per_warp * _SCHEDULERS // warps
    if shared_bytes:
        reserved = card.shared_per_sm - card.shared_per_block
        limits["shared memory"] = card.shared_per_sm // _rounded_up(shared_bytes + reserved, _SHARED_UNIT)
    limiter = min(limits, key=limits.__getitem__)
    blocks = limits[limiter]
    waves = prod(grid) / (blocks * card.sm_count) if blocks else 0.0
    return Resources(registers, shared_bytes, blocks, blocks * warps / most_warps, limiter, waves, spill_bytes)


def _rounded_up(amount: int, unit: int) -> int:
    return ceil(amount / unit) * unit

"""One launch: each strip of 32 columns stays in registers while it is updated on tensor cores, then factored."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from klab import cuda

from .._linalg.batches import as_batch, ceil_div, in_parts, matrices_at_once
from .._linalg.scratch import cleared_scratch
from ._teams import WIDTH, choose_team, panel_words

SPACE = {"warps": [2, 4, 8, 16], "slots": [2, 4, 8]}

_SOURCE = Path(__file__).with_suffix(".cu")
_GROUP = 160  # matrices that advance together: enough to keep every SM busy, and few enough to find V in L2


def unsupported(case: Any, warps: int | None = None, slots: int | None = None) -> str | None:
    if cuda.card().arch < 80:
        return "it needs the tensor cores of sm_80 or later"
    if choose_team(case.rows, cuda.card(), warps, slots) is None:
        return f"{case.rows} rows do not fit in the registers of one team on this card"
    return None


@lru_cache(maxsize=1024)
def _plan(
    shape: torch.Size,
    strides: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    warps: int | None,
    slots: int | None,
) -> Callable[[Tensor, Tensor, Tensor], None]:
    batch, m, n = shape
    card = cuda.card(device)
    team = choose_team(m, card, warps, slots)
    if team is None:
        raise ValueError(f"{m} rows do not fit in the registers of one team on this card")
    strips = ceil_div(n, WIDTH)
    words = panel_words(m, min(strips - 1, ceil_div(m, WIDTH)))
    at_once = matrices_at_once(batch, 4 * m * n, 4 * words)

    def factor_parts(*tensors: Tensor) -> None:
        for part, h, tau in in_parts(at_once, *tensors):
            _plan(part.shape, strides, dtype, device, warps, slots)(part, h, tau)

    if at_once < batch:
        return factor_parts
    skip, new_scratch = cleared_scratch(batch + 1, batch * words)
    scalars = (*strides, skip, words, batch, min(_GROUP, batch), m, n)
    kernel = team.kernel(_SOURCE, "qr_dataflow", strides[2] == 1)
    # A neighbour on the SM slows the serial chain. While the 2 + strips / 10 teams that keep a matrix's chain fed have
    # an SM each, every block asks for so much shared memory that no other fits beside it. A wide matrix's further
    # strips are no part of the chain, and want the whole card.
    alone = strips <= ceil_div(m, WIDTH) and batch * team.cluster * (20 + strips) <= 10 * card.sm_count
    shared = max(team.shared_bytes, card.shared_per_sm // 2 * alone)
    launch = kernel.prepare(batch * strips * team.cluster, team.threads, *scalars, shared=shared)
    return lambda matrices, h, tau: launch(matrices, h, tau, new_scratch(matrices))


def run(a: Tensor, *, warps: int | None = None, slots: int | None = None) -> tuple[Tensor, Tensor]:
    """A block has `warps` warps, each with at most `slots` × 16 rows; taller matrices take a cluster of blocks."""
    matrices = as_batch(a)
    batch, m, n = shape = matrices.shape
    h, tau = a.new_empty(batch, m, n), a.new_empty(batch, min(m, n))
    if batch and m and n:
        _plan(shape, matrices.stride(), a.dtype, a.device, warps, slots)(matrices, h, tau)
    return (h, tau) if matrices is a else (h.view(a.shape), tau.view(*a.shape[:-2], min(m, n)))

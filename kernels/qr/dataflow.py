"""One launch: each strip of 32 columns stays in registers while it is updated on tensor cores, then factored."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from klab import cuda

from .._linalg.batches import as_batch, ceil_div, in_parts, matrices_at_once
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
    shape: tuple[int, int, int], contiguous_rows: bool, device: torch.device, warps: int | None, slots: int | None
) -> tuple[cuda.Kernel, int, int, int, int, int]:
    batch, m, n = shape
    team = choose_team(m, cuda.card(device), warps, slots)
    if team is None:
        raise ValueError(f"{m} rows do not fit in the registers of one team on this card")
    strips = ceil_div(n, WIDTH)
    words = panel_words(m, min(strips - 1, ceil_div(m, WIDTH)))
    kernel, at_once = (
        team.kernel(_SOURCE, "qr_dataflow", contiguous_rows),
        matrices_at_once(batch, 4 * m * n, 4 * words),
    )
    return kernel, strips * team.cluster, team.threads, team.shared_bytes, words, at_once


def run(a: Tensor, *, warps: int | None = None, slots: int | None = None) -> tuple[Tensor, Tensor]:
    """A block has `warps` warps, each with at most `slots` × 16 rows; taller matrices take a cluster of blocks."""
    matrices = as_batch(a)
    batch, m, n = matrices.shape
    h, tau = a.new_empty(batch, m, n), a.new_empty(batch, min(m, n))
    if batch and m and n:
        plan = _plan((batch, m, n), a.stride(-1) == 1, a.device, warps, slots)
        kernel, blocks, threads, shared, words, at_once = plan
        panels = a.new_empty(at_once * words)
        for part, part_h, part_tau in in_parts(at_once, matrices, h, tau):
            count = part.shape[0]
            counters = a.new_zeros(count + 1, dtype=torch.int32)
            tensors: tuple[Any, ...] = (part, *part.stride(), part_h, part_tau, panels, words, counters)
            kernel(count * blocks, threads, *tensors, count, min(_GROUP, count), m, n, shared=shared)
    return (h, tau) if matrices is a else (h.view(a.shape), tau.view(*a.shape[:-2], min(m, n)))

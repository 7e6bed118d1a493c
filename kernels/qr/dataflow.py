"""One launch: each strip of 32 columns stays in registers while it is updated on tensor cores, then factored."""

from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from klab import cuda

from .._linalg.batches import as_batch, ceil_div, in_parts, matrices_at_once

SPACE = {"warps": [2, 4, 8, 16], "slots": [2, 4], "group": [66, 132, 264, 1024]}

_SOURCE = Path(__file__).with_suffix(".cu")
_WIDTH, _CHUNK_ROWS, _T_WORDS = 32, 16, 768
_LARGEST_CLUSTER = 8


class _Team(NamedTuple):
    warps: int
    slots: int
    cluster: int

    @property
    def shared_bytes(self) -> int:
        for_warps = self.warps * (2048 * self.slots + 256) + max(4096 * self.warps, 8960)
        return for_warps + 7680 + (8448 + 256 * self.cluster) * (self.cluster > 1)


def _team(m: int, crowded: bool, card: cuda.Card, warps: int | None, slots: int | None) -> _Team | None:
    """The warps that hold a strip. A crowded GPU is best served by few warps with many rows each."""
    chunks = ceil_div(m, _CHUNK_ROWS)
    for size in (warps,) if warps else (2, 4, 8, 16) if crowded else (8, 16) if chunks > 4 else (4,):
        team = _Team(size, ceil_div(chunks, size), 1)
        if team.slots <= (slots or 4) and team.shared_bytes <= card.shared_per_block:
            return team
    for size in (warps,) if warps else (8, 16):
        for cluster in (2, 4, _LARGEST_CLUSTER) if card.arch >= 90 else ():
            team = _Team(size, ceil_div(chunks, size * cluster), cluster)
            if team.slots <= (slots or 4) and cluster <= size and team.shared_bytes <= card.shared_per_block:
                return team
    return None


def unsupported(case: Any, warps: int | None = None, slots: int | None = None, group: int | None = None) -> str | None:
    if warps not in (None, 2, 4, 8, 16) or not 0 < (4 if slots is None else slots) <= 8 or (group or 1) < 1:
        return "warps must be 2, 4, 8 or 16, slots from 1 to 8, and group at least 1"
    if cuda.card().arch < 80:
        return "it needs the tensor cores of sm_80 or later"
    if _team(case.rows, True, cuda.card(), warps, slots) is None:
        return f"{case.rows} rows do not fit in the registers of one cluster on this card"
    return None


@lru_cache(maxsize=1024)
def _plan(
    shape: torch.Size, device: torch.device, warps: int | None, slots: int | None
) -> tuple[cuda.Kernel, int, int, int, int, int]:
    (batch, m, n), card = shape, cuda.card(device)
    team = _team(m, batch > card.sm_count, card, warps, slots)
    if team is None:
        raise ValueError(f"{m} rows do not fit in the registers of one cluster on this card")
    strips = ceil_div(n, _WIDTH)
    published = min(strips - 1, ceil_div(m, _WIDTH))
    words = published * (_T_WORDS + (ceil_div(m, _CHUNK_ROWS) - published + 1) * _CHUNK_ROWS * _WIDTH)
    kernel = cuda.kernel(
        _SOURCE, "qr_dataflow", WARPS=team.warps, SLOTS=team.slots, CLUSTER=team.cluster, SHARED_BYTES=team.shared_bytes
    )
    at_once = matrices_at_once(batch, 4 * m * n, 4 * words)
    return kernel, strips * team.cluster, 32 * team.warps, team.shared_bytes, words, at_once


def run(
    a: Tensor, *, warps: int | None = None, slots: int | None = None, group: int | None = None
) -> tuple[Tensor, Tensor]:
    matrices = as_batch(a)
    batch, m, n = matrices.shape
    h, tau = a.new_empty(batch, m, n), a.new_empty(batch, min(m, n))
    if batch and m and n:
        kernel, blocks, threads, shared, words, at_once = _plan(matrices.shape, a.device, warps, slots)
        panels = a.new_empty(at_once * words)
        for part, part_h, part_tau in in_parts(at_once, matrices, h, tau):
            count = part.shape[0]
            counters = torch.zeros(count + 1, dtype=torch.int32, device=a.device)
            kernel(
                count * blocks, threads,
                part, *part.stride(), part_h, part_tau, panels, words, counters, count, min(group or count, count), m, n,
                shared=shared,
            )  # fmt: skip
    return (h, tau) if matrices is a else (h.view(a.shape), tau.view(*a.shape[:-2], min(m, n)))

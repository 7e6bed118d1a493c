"""One launch: each strip of columns stays in registers while it is updated on tensor cores, then factored."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from klab import cuda

from .._linalg.batches import as_batch, ceil_div, in_parts, matrices_at_once
from .._linalg.scratch import cleared_scratch
from ._fast.sm80_dataflow import narrow
from ._fast.sm80_dataflow.narrow import USUAL_HEIGHTS, WIDTH, Team, choose_team
from ._fast.sm90_dataflow.wide import WIDE, WideTeam, choose_wide_team
from ._fast.warp import warp

SPACE = {"width": [WIDTH, WIDE], "warps": [2, 4, 8, 16], "slots": [2, 4, 8]}
MISSES = [{"when": {"update": ["fp16"]}, "gates": ["strict"], "reason": "an operand of most products keeps 11 bits"}]

_GROUP = 160  # matrices that advance together: enough that no strip waits for the one before it
_FEWEST_WIDE_ROWS = 97  # below this, many narrow teams on an SM beat two wide ones
_SHORTEST_ROUNDED_SIDE = 480  # below this, rounded.cuh would refuse even normally distributed columns


def unsupported(
    case: Any, width: int | None = None, warps: int | None = None, slots: int | None = None, update: str = "fp16x3"
) -> str | None:
    card = cuda.card()
    if card.arch < 80:
        return "it needs the tensor cores of sm_80 or later"
    if width == WIDE and (card.arch != 90 or warps or slots):
        return f"width={WIDE} needs sm_90, and takes no other knob"
    if (team := _choose(case.rows, case.n, card, width, warps, slots)) is None:
        return f"{case.rows} rows do not fit in the registers of one team on this card"
    if update == "fp16" and (not isinstance(team, WideTeam) or max(case.rows, case.n) < _SHORTEST_ROUNDED_SIDE):
        return f"update=fp16 needs strips of {WIDE} columns and a side of at least {_SHORTEST_ROUNDED_SIDE}"
    return None


def _choose(
    m: int, n: int, card: cuda.Card, width: int | None, warps: int | None, slots: int | None
) -> Team | WideTeam | None:
    if width == WIDE:
        return choose_wide_team(m, card)
    prefers_wide = not (width or warps or slots) and m >= _FEWEST_WIDE_ROWS and n > WIDTH
    return (choose_wide_team(m, card) if prefers_wide else None) or choose_team(m, card, warps, slots)


def _kernel(team: Team | WideTeam, m: int, n: int, rounded: bool, contiguous_rows: bool) -> cuda.Kernel:
    def of(team: Team | WideTeam) -> cuda.Kernel:
        if isinstance(team, WideTeam):
            return team.kernel(rounded)
        return team.kernel(narrow.SOURCE, "qr_dataflow", contiguous_rows)

    def for_other_shapes(card: cuda.Card) -> list[cuda.Kernel]:
        """For one strip, similar heights. Otherwise all squares, from the slowest to compile."""
        similar = [(rows, n) for rows in range(m // 4 + 1, 4 * m, WIDTH)]
        shapes = similar if n <= WIDTH else [(side, side) for side in reversed(USUAL_HEIGHTS)]
        teams = [_choose(*shape, card, None, None, None) for shape in shapes]
        return [*map(of, filter(None, teams)), *warp.for_squares(warp.SOURCE, "qr_warp")]

    return of(team).among(for_other_shapes, at_once=isinstance(team, WideTeam))


@cuda.plan_cache
def _plan(
    shape: torch.Size,
    strides: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    rounded: bool,
    *knobs: int | None,
) -> Callable[[Tensor, Tensor, Tensor], None]:
    batch, m, n = shape
    card = cuda.card(device)
    team = _choose(m, n, card, *knobs)
    if team is None:
        raise ValueError(f"{m} rows do not fit in the registers of one team on this card")
    words = team.panel_words(m, min(ceil_div(n, WIDTH) - 1, ceil_div(m, WIDTH)))
    at_once = matrices_at_once(batch, 4 * m * n, 4 * words)

    def factor_parts(*tensors: Tensor) -> None:
        for part, h, tau in in_parts(at_once, *tensors):
            _plan(part.shape, strides, dtype, device, rounded, *knobs)(part, h, tau)

    if at_once < batch:
        return factor_parts
    of_wide: tuple[int, ...] = ()
    if isinstance(team, WideTeam):
        teams, flags, shared = min(batch * ceil_div(n, WIDE), team.resident(card)), team.warpgroups, 0
        group = ceil_div(batch, max(1, batch // _GROUP))  # a small last group would wait for its chains
        of_wide = (ceil_div(n, WIDE), ceil_div(min(m, n), WIDTH), group < teams)
    else:
        teams, flags, group = batch * ceil_div(n, WIDTH), 1, min(_GROUP, batch)
        shared = narrow.reserved_shared_bytes(team, batch, m, ceil_div(n, WIDTH), card)
    skip, new_scratch = cleared_scratch(batch * flags + 1, batch * words)
    scalars = (*strides, skip, words, batch, group, m, n, *of_wide)
    kernel = _kernel(team, m, n, rounded, strides[2] == 1)
    launch = kernel.prepare(teams * team.cluster, team.threads, *scalars, shared=shared)
    return lambda matrices, h, tau: launch(matrices, h, tau, new_scratch(matrices))


def run(
    a: Tensor,
    *,
    width: int | None = None,
    warps: int | None = None,
    slots: int | None = None,
    update: Literal["fp16x3", "fp16"] = "fp16x3",
) -> tuple[Tensor, Tensor]:
    """Strips are `width` columns wide. At 32, a block has `warps` warps, each with at most `slots` × 16 rows.

    At 64, `update="fp16"` applies panels with one product in place of three, where the published gate allows that.
    """
    matrices = as_batch(a)
    batch, m, n = shape = matrices.shape
    h, tau = a.new_empty(batch, m, n), a.new_empty(batch, min(m, n))
    if batch and m and n:
        plan = _plan(shape, matrices.stride(), a.dtype, a.device, update == "fp16", width, warps, slots)
        plan(matrices, h, tau)
    return (h, tau) if matrices is a else (h.view(a.shape), tau.view(*a.shape[:-2], min(m, n)))

"""Chooses the team of warpgroups that holds a strip of 64 columns in its registers (see strip.cuh)."""

from pathlib import Path
from typing import NamedTuple

from klab import cuda

from ...._linalg.batches import ceil_div
from ..sm80_dataflow.narrow import WIDTH

WIDE = 2 * WIDTH
_SOURCE = Path(__file__).with_suffix(".cu")
_MOST_BANDS = 8
# Warps and blocks, smallest first. Two warpgroups agree sooner within a block than across a cluster.
_SHAPES = ((4, 1), (8, 1), (8, 2), (8, 4), (8, 8), (8, 16))
_MOST_GPCS = 8  # a cluster lies within one of these groups of SMs


class WideTeam(NamedTuple):
    warps: int
    bands: int
    cluster: int

    @property
    def threads(self) -> int:
        return 32 * self.warps

    @property
    def warpgroups(self) -> int:
        return self.warps // 4 * self.cluster

    def panel_words(self, m: int, panels: int) -> int:
        """The room for a matrix's first `panels` published panels: for each warpgroup, what the first one needs."""
        slots = sum(ceil_div(ceil_div(m, WIDTH) - k, self.warpgroups) for k in range(panels))
        return WIDTH * WIDTH * self.warpgroups * (panels + slots)

    def resident(self, card: cuda.Card) -> int:
        """A bound on how many such teams the card runs at once."""
        return card.sm_count * 8 // (self.warps * self.cluster)

    def kernel(self, rounded: bool) -> cuda.Kernel:
        shape = {"WARPS": self.warps, "BANDS": self.bands, "CLUSTER": self.cluster}
        return cuda.kernel(_SOURCE, "qr_wide", **shape, ROUNDED=int(rounded))


def choose_wide_team(m: int, card: cuda.Card) -> WideTeam | None:
    """None if the card has no wgmma, or cannot hold `m` rows."""
    if card.arch != 90:
        return None
    teams = (WideTeam(warps, 2 * ceil_div(m, 16 * warps * cluster), cluster) for warps, cluster in _SHAPES)
    most_blocks = max(8, ceil_div(card.sm_count, _MOST_GPCS))
    team = next((team for team in teams if team.bands <= _MOST_BANDS and team.cluster <= most_blocks), None)
    # Empty slots are skipped, so they cost little, while each build takes seconds. The largest cluster is rarely built.
    return team._replace(bands=_MOST_BANDS) if team and 1 < team.cluster <= 8 else team

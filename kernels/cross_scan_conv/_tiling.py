"""Cuts planes into the patches and blocks of staged.cu, by estimating what each cut would cost."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import inf, prod
from statistics import fmean

from .._conv.launching import PLANS_KEPT, SHARED_BYTES, VECTOR_BYTES, ceil_div, power_of_two_from

MOST_THREADS = 256
_MOST_PLANES = 64  # the limit of a block's z
_LONGEST_SIDE = 16
_MOST_REGISTERS = 88  # for a patch's sums and the halo of one side

# Costs in multiply-adds, fitted to times on an H100.
_THREAD = 80  # setting up a thread
_ACCESS = 0.3  # an instruction that moves or converts pixels
_PASS = 1.0  # each time that shared memory is read for one
# These come on top for each pixel. Large patches and large blocks leave fewer blocks to wait while others work.
_PIXEL_OF_PATCH = 0.15
_THREAD_OF_BLOCK = 0.04
_WARPS = 16  # that an SM has registers for
_IDLE_WARP = 0.04  # the share of time lost for each of those that whole blocks leave unused

Lane = tuple[int, int, int]  # its strip, band and plane


@dataclass(frozen=True)
class Plane:
    height: int
    width: int
    radius: int
    pixel_bytes: int
    alignment: int  # of its rows, in pixels
    padding: int = 0  # pixels between it and the next in shared memory


@dataclass(frozen=True)
class Tiling:
    """A block has `bands` rows of patches in each of `planes` planes. An access takes `aligned` pixels."""

    plane: Plane
    rows: int
    columns: int
    aligned: int
    bands: int
    planes: int
    planes_first: bool = False

    @property
    def strips(self) -> int:
        """Patches a row."""
        return ceil_div(self.plane.width, self.columns)

    @property
    def all_bands(self) -> int:
        return ceil_div(self.plane.height, self.rows)

    @property
    def parts(self) -> int:
        """Blocks a plane."""
        return ceil_div(self.all_bands, self.bands)

    @property
    def block(self) -> tuple[int, int, int]:
        return (self.planes, self.strips, self.bands) if self.planes_first else (self.strips, self.bands, self.planes)

    @property
    def padding(self) -> int:
        return self.plane.padding * (self.planes > 1)

    @property
    def shared_bytes(self) -> int:
        p = self.plane
        rows = p.height if self.parts == 1 else self.bands * self.rows + 2 * p.radius
        return self.planes * (rows * p.width + self.padding) * p.pixel_bytes + 4 * VECTOR_BYTES

    def cost(self, at_best: bool = False) -> float:
        """For each 16 bits of the plane. At best, which is quick to work out, no warp wraps or has a bank conflict."""
        p, rows, columns = self.plane, self.rows, self.columns
        pixels, threads = rows * columns, 32 * ceil_div(prod(self.block), 32)
        above_and_below = 2 * p.radius * (columns + 2) * (self.all_bands > 1)
        beside = 2 * p.radius * (rows + 2) * (self.strips > 1)
        piece = min(self.aligned, power_of_two_from(p.radius))
        accesses = ((self.aligned, (2 * pixels + above_and_below) / self.aligned), (piece, beside / piece))
        conversions = (1.5 * pixels + above_and_below + beside) * (p.pixel_bytes == 2)

        products = pixels * (1.0 + 4 * p.radius)
        cost = _THREAD + _ACCESS * (sum(count for _, count in accesses) + conversions)
        if at_best:
            cost += _PASS * sum(count * max(1, size * p.pixel_bytes // 4) for size, count in accesses)
        else:
            warps = self._warps()
            products += fmean(map(self._wrapping, warps))
            cost += _PASS * sum(
                count * fmean(self._passes(warp, size) for warp in warps[:2]) for size, count in accesses if count
            )
        cost += products * (1 + _IDLE_WARP * (_WARPS % (threads // 32)))
        cost *= threads * self.parts / (self.planes * p.height * p.width) * 2 / p.pixel_bytes
        halo_copied = (self.parts > 1) * 2 * p.radius / (self.bands * rows)
        return cost + halo_copied + _PIXEL_OF_PATCH * pixels + _THREAD_OF_BLOCK * threads * 2 / p.pixel_bytes

    def _warps(self) -> list[list[Lane]]:
        places = product(*map(range, self.block[::-1]))
        lanes = [(y, z, x) if self.planes_first else (x, y, z) for z, y, x in places]
        return [lanes[first : first + 32] for first in range(0, len(lanes), 32)]

    def _wrapping(self, warp: list[Lane]) -> float:
        """A side that wraps takes two multiply-adds for one, and a warp that has both kinds takes three."""
        halo_pixels = 0.0
        for axis, count, length in ((0, self.strips, self.rows), (1, self.bands, self.columns / self.parts)):
            for edge in (0, count - 1):
                kinds = {lane[axis] == edge for lane in warp}
                halo_pixels += length * len(kinds) * (True in kinds)
        return halo_pixels * self.plane.radius * (self.plane.radius + 1) / 2

    def _passes(self, warp: list[Lane], pixels: int) -> int:
        """How often shared memory is read when each lane accesses so many pixels at the same place in its patch."""
        p = self.plane
        row_overlaps, column_overlaps = -p.height % self.rows, -p.width % self.columns // self.aligned
        corners = [
            slot * (p.height * p.width + self.padding)
            + (band * self.rows - min(band, row_overlaps)) * p.width
            + (strip * self.columns - min(strip, column_overlaps) * self.aligned)
            for strip, band, slot in warp
        ]
        unit = max(4, pixels * p.pixel_bytes)
        banks = 128 // unit  # and so many lanes are served together
        served = ({c * p.pixel_bytes // unit for c in corners[first : first + banks]} for first in range(0, 32, banks))
        return sum(max(Counter(place % banks for place in places).values(), default=0) for places in served)


@lru_cache(PLANS_KEPT)
def best_tiling(plane: Plane, most_rows: int) -> Tiling | None:
    """None if the filter is too long for any patch, or the plane too wide for a block."""
    best, lowest = None, inf
    for tiling in sorted(tilings(plane, most_rows), key=lambda tiling: tiling.cost(at_best=True)):
        if tiling.cost(at_best=True) >= lowest:
            break
        if (cost := tiling.cost()) < lowest:
            best, lowest = tiling, cost
    return best


def tilings(plane: Plane, most_rows: int = _LONGEST_SIDE) -> Iterator[Tiling]:
    heights = [rows for rows in _sizes(plane.height, 1, plane.radius) if rows <= most_rows]
    for aligned in sorted({min(plane.alignment, size // plane.pixel_bytes) for size in (4, 8, 16)}):
        for rows, columns in product(heights, _sizes(plane.width, aligned, plane.radius)):
            longest_halo = max(rows * (columns < plane.width), columns * (rows < plane.height))
            if rows * columns + plane.radius * longest_halo <= _MOST_REGISTERS:
                blocks = dict.fromkeys(_blocks(plane, rows, columns, aligned))
                yield from (tiling for tiling in blocks if tiling.shared_bytes <= SHARED_BYTES)


def _sizes(length: int, unit: int, radius: int) -> list[int]:
    """Those that cover the line if neighbours overlap by one unit at most, and that leave no halo half wrapped."""

    def suits(size: int) -> bool:
        overlaps = -length % size // unit
        return overlaps < ceil_div(length, size) and size - unit * (overlaps > 0) >= max(1, radius)

    return [size for size in range(unit, min(length, _LONGEST_SIDE) + 1, unit) if suits(size)]


def _blocks(plane: Plane, rows: int, columns: int, aligned: int) -> Iterator[Tiling]:
    all_bands, strips = ceil_div(plane.height, rows), ceil_div(plane.width, columns)
    for threads in range(32, MOST_THREADS + 1, 32):
        if planes := min(_MOST_PLANES, threads // strips // all_bands):
            yield Tiling(plane, rows, columns, aligned, all_bands, planes)
            if planes >= 8 and strips * all_bands > 1:
                yield Tiling(plane, rows, columns, aligned, all_bands, planes, planes_first=True)
        elif bands := threads // strips:
            yield Tiling(plane, rows, columns, aligned, ceil_div(all_bands, ceil_div(all_bands, bands)), 1)

"""The launch limits of a card, in words: the driver only says "invalid value"."""

from math import prod

from .cards import Card

Dim3 = tuple[int, int, int]

MAX_THREADS = 1024
_MAX_BLOCK = (1024, 1024, 64)
_MAX_GRID = (2**31 - 1, 65535, 65535)


def check_launch(name: str, card: Card, grid: Dim3, block: Dim3, shared: int, max_threads: int) -> None:
    """`shared` counts static and dynamic bytes; `max_threads` is the kernel's own limit."""
    for what, sizes, limits in (("grid", grid, _MAX_GRID), ("block", block, _MAX_BLOCK)):
        for axis, size, limit in zip("xyz", sizes, limits, strict=True):
            if not 1 <= size <= limit:
                raise ValueError(f"{name}: {what}.{axis} is {size}; it must be from 1 to {limit}")
    if prod(block) > max_threads:
        raise ValueError(f"{name}: a block of {prod(block)} threads exceeds its limit of {max_threads}")
    if not 0 <= shared <= card.shared_per_block:
        raise ValueError(
            f"{name}: asks for {shared} bytes of shared memory; "
            f"a block on the {card.name} may have {card.shared_per_block}"
        )


def check_clusters(name: str, grid: Dim3, cluster: Dim3) -> None:
    if prod(cluster) > 16:
        raise ValueError(f"{name}: a cluster of {prod(cluster)} blocks exceeds the limit of 16")
    if any(size % step for size, step in zip(grid, cluster, strict=True)):
        raise ValueError(f"{name}: the grid {grid} is not a multiple of the cluster {cluster}")


def check_cooperative(name: str, card: Card, grid: Dim3, blocks_per_sm: int) -> None:
    if prod(grid) > blocks_per_sm * card.sm_count:
        raise ValueError(
            f"{name}: a cooperative grid of {prod(grid)} blocks does not fit; "
            f"the {card.name} holds {blocks_per_sm * card.sm_count} of them at once"
        )

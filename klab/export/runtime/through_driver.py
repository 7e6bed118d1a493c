"""Launches through the driver."""

from collections.abc import Callable
from typing import Any

from klab.cuda.signature import ArgumentBuffer

from .compiling import succeeded


def driver_enqueuer(function: Any, buffer: ArgumentBuffer, queue: Callable[[], Any] | None) -> Callable[..., None]:
    from cuda.bindings import driver

    plainly, cooperatively = driver.cuLaunchKernel, driver.cuLaunchCooperativeKernel

    def enqueue(grid: Any, block: Any, shared: int, cooperative: bool) -> None:
        (gx, gy, gz), (bx, by, bz), handle = grid, block, queue and queue()
        if cooperative:
            returned = cooperatively(function, gx, gy, gz, bx, by, bz, shared, handle, buffer.address)
        else:
            returned = plainly(function, gx, gy, gz, bx, by, bz, shared, handle, buffer.address, 0)
        if returned[0]:
            succeeded(returned)

    return enqueue

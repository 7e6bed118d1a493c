"""Why a warp cannot issue its next instruction, by ncu's name for the reason."""

from typing import NamedTuple


class Stall(NamedTuple):
    words: str
    remedy: str = ""


_STALLS = {
    "barrier": Stall("waiting at a barrier", "use fewer barriers, or even out the warps' work between them"),
    "branch_resolving": Stall("resolving a branch", "unroll loops and turn short branches into selects"),
    "dispatch_stall": Stall("held by the dispatcher"),
    "drain": Stall("draining stores at exit", "spread the stores through the kernel"),
    "gmma": Stall("waiting for wgmma", "keep more wgmma groups in flight"),
    "imc_miss": Stall("missing the constant cache", "give each block more work to pay for its first constant loads"),
    "lg_throttle": Stall("global memory queue full", "make fewer, wider global loads and stores"),
    "long_scoreboard": Stall(
        "waiting for global memory", "keep more loads in flight: unroll, prefetch, or copy asynchronously"
    ),
    "math_pipe_throttle": Stall("arithmetic unit busy", "move work to another unit, or to a lower precision"),
    "membar": Stall("waiting at a memory fence", "use fewer fences, or a narrower scope"),
    "mio_throttle": Stall("shared memory queue full", "make fewer, wider shared-memory accesses and shuffles"),
    "misc": Stall("other hardware reasons"),
    "no_instruction": Stall("fetching instructions", "unroll less, so that the loop fits the instruction cache"),
    "not_selected": Stall("ready, awaiting its turn"),
    "selected": Stall("issuing"),
    "short_scoreboard": Stall(
        "waiting for shared/shuffle", "keep reused values in registers, and load the next before using this one"
    ),
    "sleeping": Stall("asleep", "shorten the waits between producer and consumer"),
    "tex_throttle": Stall("texture or FP64 queue full", "make fewer texture fetches and double operations"),
    "wait": Stall("waiting on its last result", "interleave independent chains of arithmetic"),
}
NOT_STALLED = ("selected", "not_selected")


def stall(reason: str) -> Stall:
    return _STALLS.get(reason, Stall(reason.replace("_", " ")))

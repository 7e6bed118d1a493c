"""Checks and times the convolutions' variants and knobs in one process, beside torch and the floor.

    python benchmarks/conv_sweep.py [--seconds 40] [KERNEL...]

Times are device times: L2 is flushed, then calls on distinct inputs are replayed as a CUDA graph. The floor is
torch.neg on the same bytes. Without a GPU the cases shrink and are only checked.
"""

import argparse
import importlib
import itertools
import os
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from math import ceil
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from klab import cuda

ROOT = Path(__file__).resolve().parent.parent
BUILDER = """
import contextlib, pickle, sys
from klab import cuda
for build in pickle.load(sys.stdin.buffer):
    with contextlib.suppress(cuda.CompileError):
        cuda.build(*build)
"""
ROTATED_BYTES = 256 << 20
REPLAYS = 7
GPU = torch.cuda.is_available()


@dataclass
class Row:
    kernel: str
    case: Any
    candidates: list[str]


def module(kernel: str, name: str) -> Any:
    return importlib.import_module(f"klab.kernels.{kernel}.{name}")


def sweep(variant: str, **space: list[Any]) -> list[str]:
    settings = itertools.product(*([f"{knob}={value}" for value in values] for knob, values in space.items()))
    return [f"{variant}:{','.join(setting)}" for setting in settings]


def causal_conv1d_rows() -> Iterator[tuple[Any, list[str]]]:
    spec = module("causal_conv1d", "spec")
    for dtype in ("float32", "bfloat16"):
        yield from ((replace(case, dtype=dtype), ["one_pass:threads=512"]) for case in spec.SUITE)
    for dtype in ("bfloat16", "float32"):
        case = partial(spec.Case, dtype=dtype)
        usual = partial(case, 4, 2560, 2048)
        for activation in ("none", "silu"):
            yield usual(layout="channel-last", activation=activation, backward=True), sweep("one_pass", steps=[8, 16])
        yield case(4, 2560, 2047, backward=True), ["one_pass:rounds=32"]
        yield usual(activation="silu", backward=True), []
        for shape in ((4, 2560, 2047), (256, 2048, 37), (1, 4, 1 << 22)):
            yield case(*shape), []
        for options in ({"width": 8}, {"sliced": True}, {"activation": "silu", "states": True, "seq_idx": True}):
            yield usual(**options), []
        for options in ({}, {"width": 8}, {"activation": "silu"}):
            yield usual(layout="channel-last", **options), ["one_pass:steps=8"]


def cross_scan_conv_rows() -> Iterator[tuple[Any, list[str]]]:
    spec = module("cross_scan_conv", "spec")
    yield from ((case, ["stencil:unit=lines"] if case.width < 32 else []) for case in spec.SUITE)
    long_filter = ["stencil:rows=7", "stencil:threads=64", "stencil:threads=256"]
    for k, candidates in ((7, long_filter), (5, ["stencil:unit=patches"]), (3, ["stencil:unit=lines"])):
        for height, width in ((7, 7), (14, 14), (25, 42), (57, 61), (333, 257)):
            yield spec.Case(ceil(2**18 / (height * width)), 64, height, width, k), candidates
    yield spec.Case(4, 64, 200, 336, 7), []
    yield from ((replace(case, dtype="bfloat16"), ["stencil:unit=lines"]) for case in spec.SUITE[:2])


def conv_transpose2d_rows() -> Iterator[tuple[Any, list[str]]]:
    spec = module("conv_transpose2d", "spec")
    up = partial(spec.Case, k=(4, 4), stride=(2, 2), padding=(1, 1))
    unet = partial(spec.Case, k=(2, 2), stride=(2, 2), bias=True)
    realistic = [
        spec.Case(64, 100, 512, 1, 1, k=(4, 4)),
        *(up(64, 512 >> i, 256 >> i, 4 << i, 4 << i) for i in range(3)),
        up(64, 64, 3, 32, 32),
        *(unet(8, 1024 >> i, 512 >> i, 4 << i, 32 << i) for i in range(4)),
        *(up(n, c, 256 >> i, 16 << i, 16 << i) for n in (1, 16) for i, c in enumerate((2048, 256, 128))),
        up(8, 64, 64, 64, 64, groups=64),
        spec.Case(8, 256, 256, 16, 16, (8, 8), (4, 4), (2, 2), groups=256),
        spec.Case(16, 32, 64, 128, 256, (3, 5), (2, 3), (1, 2), dilation=(2, 1), groups=4),
        spec.Case(16, 32, 64, 64, 128, (3, 3), (5, 5), (1, 1), dilation=(2, 2)),
        spec.Case(32, 128, 64, 32, 32, (3, 3), (2, 2), (1, 1), (1, 1), bias=True),
        spec.Case(32, 256, 256, 32, 32, padding=(1, 1)),
        spec.Case(32, 128, 128, 64, 64, padding=(1, 1)),
        up(32, 512, 256, 32, 32),
        up(64, 64, 1, 32, 32),
    ]
    narrow = [
        replace(case, dtype="bfloat16") for case in (spec.SUITE[0], *spec.SUITE[2:], *realistic[1:3], *realistic[-4:-1])
    ]
    for case in spec.SUITE:
        yield case, sweep("implicit_gemm", columns=[33, 44, 64]) if case.k == (3, 3) else []
    yield from ((case, []) for case in (*narrow, *realistic))


ROWS = {
    "causal_conv1d": causal_conv1d_rows,
    "cross_scan_conv": cross_scan_conv_rows,
    "conv_transpose2d": conv_transpose2d_rows,
}


def bind(row: Row, candidate: str) -> Callable[..., Any]:
    if candidate == "auto":
        candidate = module(row.kernel, "auto").route(row.case)
    name, _, settings = candidate.partition(":")
    knobs = dict(setting.split("=") for setting in settings.split(",") if setting)
    run = module(row.kernel, name).run
    return partial(run, **{k: int(v) if v.isdigit() else v for k, v in knobs.items()}) if knobs else run


def make_inputs(row: Row, device: str) -> tuple[Any, ...]:
    with torch.device(device):
        return module(row.kernel, "spec").inputs(row.case)


def compile_all(rows: list[Row]) -> None:
    with cuda.observe() as launches:
        for row in rows:
            inputs = make_inputs(row, "meta")
            for candidate in ("auto", *row.candidates):
                with suppress(Exception):  # it fails again, and is reported, when its turn comes
                    bind(row, candidate)(*inputs)
    arch = cuda.card().arch
    builds = list({repr(b): b for b in ((x.source, x.name, x.defines, arch) for x in launches)}.values())
    # Processes, since NVRTC gains little from threads; and bare ones, which need not import torch.
    count = min(16, len(os.sched_getaffinity(0)))

    def build_share(index: int) -> None:
        subprocess.run([sys.executable, "-c", BUILDER], input=pickle.dumps(builds[index::count]), cwd=ROOT)

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(build_share, range(count)))


@cache
def flush_buffer() -> torch.Tensor:
    return torch.empty(ROTATED_BYTES, dtype=torch.uint8, device="cuda")


def device_us(run: Callable[..., Any], input_sets: list[tuple[Any, ...]]) -> float:
    run(*input_sets[0])
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        outputs = [run(*inputs) for inputs in input_sets]
    finally:
        graph.capture_end()
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(REPLAYS)]
    for start, end in events:
        flush_buffer().zero_()
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(1e3 * start.elapsed_time(end) for start, end in events) / len(outputs)


def host_us(run: Callable[..., Any], inputs: tuple[Any, ...], calls: int = 50) -> float:
    times: list[float] = []
    for _ in range(calls):
        started = time.perf_counter()
        run(*inputs)
        times.append(time.perf_counter() - started)
    torch.cuda.synchronize()
    return 1e6 * statistics.median(times)


def gate_share(row: Row, inputs: tuple[Any, ...], output: Any) -> float:
    pieces = module(row.kernel, "spec").check(row.case, inputs, output)
    shares = [(error / bound).masked_fill(error == 0, 0).max() for _, error, bound, *_ in pieces if error.numel()]
    return float(torch.stack(shares).max())


def copies(nbytes: int) -> int:
    return max(1, min(50, ROTATED_BYTES // nbytes)) if GPU else 1


def floor_us(moved: int) -> float:
    input_sets = [(torch.randn(moved // 8, device="cuda"),) for _ in range(copies(moved // 2))]
    return min(device_us(torch.neg, input_sets) for _ in range(3))  # freshly mapped memory is slow for a while


def measure(row: Row) -> str:
    """One line: times over the floor, with WRONG or the error in place of a candidate that fails."""
    spec, device = module(row.kernel, "spec"), "cuda" if GPU else "cpu"
    inputs = make_inputs(row, device)
    count = copies(sum(item.nbytes for item in inputs if isinstance(item, torch.Tensor)))
    input_sets = [inputs, *(make_inputs(row, device) for _ in range(count - 1))]
    cells, floor, passed = [], 0.0, None
    if GPU:
        floor = floor_us(spec.cost(row.case)["bytes"])
        cells.append(f"floor {floor:.1f} torch {device_us(bind(row, 'torch'), input_sets):.0f}")
    for candidate in ("auto", *row.candidates):
        label = candidate.rpartition(":")[2]
        try:
            run = bind(row, candidate)
            output = run(*inputs)
            if not (isinstance(output, torch.Tensor) and passed is not None and torch.equal(output, passed)):
                if not (share := gate_share(row, inputs, output)) <= 1:
                    cells.append(f"{label} WRONG {share:.2g}")
                    continue
                passed = output
            if not GPU:
                cells.append(f"{label} ok")
            elif candidate == "auto":
                time_us = device_us(run, input_sets)
                route = module(row.kernel, "auto").route(row.case)
                cells.append(f"{route} {time_us:.1f} = {time_us / floor:.3f} host {host_us(run, inputs):.1f}")
            else:
                cells.append(f"{label} {device_us(run, input_sets) / floor:.3f}")
        except Exception as error:
            cells.append(f"{label} {type(error).__name__}: {str(error).partition(chr(10))[0][:120]}")
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help=f"any of {', '.join(ROWS)}; default: all")
    parser.add_argument("--seconds", type=float, default=40, help="start no case after this long")
    options = parser.parse_args()
    if unknown := set(options.kernels) - set(ROWS):
        parser.error(f"unknown kernel {unknown.pop()}")
    started = time.monotonic()
    # The kernels take turns, so that a short run still sees each one's first cases.
    turns = itertools.zip_longest(
        *([Row(kernel, *row) for row in ROWS[kernel]()] for kernel in options.kernels or ROWS)
    )
    rows = [row for turn in turns for row in turn if row]
    if GPU:
        compile_all(rows)
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        print(f"{cuda.card().name}; compiled in {time.monotonic() - started:.1f} s; µs, and candidates over the floor")
    lines: dict[str, list[str]] = {}
    try:
        for row in itertools.takewhile(lambda _: time.monotonic() - started < options.seconds, rows):
            if not GPU:
                row.case = module(row.kernel, "spec").cpu_sized(row.case)
            try:
                line = measure(row)
            except Exception as error:
                line = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:120]}"
            lines.setdefault(row.kernel, []).append(f"  {row.case}: {line}")
            if GPU:
                torch.cuda.empty_cache()
    finally:
        for kernel, of_kernel in lines.items():
            print(kernel, *of_kernel, sep="\n")
        print(f"{sum(map(len, lines.values()))} of {len(rows)} cases in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()

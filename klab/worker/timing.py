"""The clocks.

A sample flushes L2 and then calls the kernel back to back on distinct inputs, between two CUDA events.
*Call time* makes those calls from Python, so it includes their host cost. *Device time* replays them as a
CUDA graph or, where they cannot be captured, queues them while the GPU is kept busy.
"""

import gc
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from klab import cuda
from klab.worker.machine import synchronize
from klab.worker.subject import Inputs, Subject
from klab.worker.tensors import total_bytes

_ROTATED_BYTES = {"cuda": 256 << 20, "cpu": 1 << 20}
_MOST_CALLS = 50
_LONGEST_SAMPLE_S = 0.05
_WARM_UP_S = 0.05
_LONGEST_GRAPH_S = 0.02  # beyond this the gaps between launches are lost in the total
_SLEEP_CYCLES_PER_S = 2e9


def calls_per_sample(input_bytes: int, device: torch.device) -> int:
    return max(1, min(_MOST_CALLS, _ROTATED_BYTES[device.type] // max(input_bytes, 1)))


class Stopwatch:
    def __init__(self, run: Callable[..., Any], inputs: list[Inputs], device: torch.device, cache: str) -> None:
        self._run, self._inputs, self._device, self._cold = run, inputs, device, cache == "cold"
        self._outputs: list[Any] = []
        self._graph_outputs: list[Any] = []
        self._replay: Callable[[], None] | None = None
        started = time.perf_counter()
        self._last = self.sample("call")
        while time.perf_counter() - started < _WARM_UP_S:
            self._last = self.sample("call")

    @classmethod
    def for_case(cls, subject: Subject, case: Any, seed: int, cache: str) -> "Stopwatch":
        run, first = subject.bind(case), subject.inputs(case, seed)
        calls = calls_per_sample(total_bytes(first), subject.device)
        if calls > 1:  # a slow call gains nothing from company
            synchronize(subject.device)
            started = time.perf_counter()
            run(*first)
            synchronize(subject.device)
            calls = max(1, min(calls, int(_LONGEST_SAMPLE_S / (time.perf_counter() - started))))
        others = [subject.inputs(case, seed + index) if cache == "cold" else first for index in range(1, calls)]
        return cls(run, [first, *others], subject.device, cache)

    @property
    def calls(self) -> int:
        return len(self._inputs)

    def sample(self, clock: str) -> dict[str, float]:
        """Seconds a call by `clock`, and the seconds that the host spent on it."""
        if self._device.type == "cpu":
            seconds = self._call_all() / self.calls
            return {"seconds": seconds, "host_s": seconds}
        if clock == "device" and self._replay is None:
            self._replay = self._capture()
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        host_s = 0.0
        if clock == "device" and not self._graph_outputs:
            self._keep_gpu_busy(2 * self._last["host_s"] * self.calls)
        if self._cold:
            _flush_buffer(self._device).zero_()
        start.record()
        if clock == "device" and self._replay:
            self._replay()
        else:
            host_s = self._call_all()
        end.record()
        synchronize(self._device)
        return {"seconds": start.elapsed_time(end) / 1e3 / self.calls, "host_s": host_s / self.calls}

    def take_calls(self) -> list[tuple[Inputs, Any]]:
        """The inputs and outputs of the last sample's calls, by each clock."""
        return [*zip(self._inputs, self._outputs, strict=False), *zip(self._inputs, self._graph_outputs, strict=False)]

    def _call_all(self) -> float:
        self._outputs = []
        run, inputs = self._run, self._inputs
        gc.disable()
        try:
            started = time.perf_counter()
            self._outputs = [run(*arguments) for arguments in inputs]
            return time.perf_counter() - started
        finally:
            gc.enable()

    def _capture(self) -> Callable[[], Any]:
        if self._last["seconds"] * self.calls > _LONGEST_GRAPH_S or self._waits_for_gpu():
            return self._call_all
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self._graph_outputs = [self._run(*arguments) for arguments in self._inputs]
        return graph.replay

    def _waits_for_gpu(self) -> bool:
        """A call that synchronises cannot be captured, and a failed capture spoils the process."""
        woke = torch.cuda.Event()
        self._keep_gpu_busy(0.002 + 4 * self._last["host_s"])
        woke.record()
        self._run(*self._inputs[0])
        waited = woke.query()
        synchronize(self._device)
        return bool(waited)

    @staticmethod
    def _keep_gpu_busy(seconds: float) -> None:
        torch.cuda._sleep(int(min(seconds, 0.1) * _SLEEP_CYCLES_PER_S))


@cache
def _flush_buffer(device: torch.device) -> torch.Tensor:
    return torch.empty(max(256 << 20, 2 * cuda.card(device).l2_bytes), dtype=torch.uint8, device=device)

"""Reads the card's clocks, throttle reasons and users through NVML. It changes no setting."""

import contextlib
import time
from typing import Any

import pynvml

_READ_EVERY_S = 0.05
# The other bits mean idle or configured clocks, which spoil no measurement.
_THROTTLES = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}


class Sensors:
    """What NVML cannot tell, as in some containers and on MIG slices, is left out."""

    def __init__(self, uuid: str) -> None:
        self._handle, self._next_reading = None, 0.0
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")  # indices ignore CUDA_VISIBLE_DEVICES

    def driver(self) -> str | None:
        with contextlib.suppress(pynvml.NVMLError):
            return str(pynvml.nvmlSystemGetDriverVersion())
        return None

    def processes(self) -> int:
        if self._handle is not None:
            with contextlib.suppress(pynvml.NVMLError):
                return len({process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle)})
        return 0

    def reading(self) -> dict[str, Any]:
        """The SM clock and what holds it down, or nothing if the last reading is recent."""
        if self._handle is None or time.monotonic() < self._next_reading:
            return {}
        self._next_reading = time.monotonic() + _READ_EVERY_S
        reading: dict[str, Any] = {}
        with contextlib.suppress(pynvml.NVMLError):
            reading = {"sm_mhz": pynvml.nvmlDeviceGetClockInfo(self._handle, pynvml.NVML_CLOCK_SM), "throttled": []}
            reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(self._handle)
            reading["throttled"] = [name for bit, name in _THROTTLES.items() if reasons & bit]
        return reading

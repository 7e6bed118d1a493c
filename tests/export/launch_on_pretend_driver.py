"""Calls exported files, with cuda.bindings and torch's launcher talking to pretend_driver.c, and prints what it got."""

import contextlib
import ctypes
import json
import runpy
import sys
from types import SimpleNamespace

import torch
from cuda.bindings import nvrtc

STREAM = 77


class OnGpu(torch.Tensor):
    device = torch.device("cuda", 0)

    def get_device(self):
        return 0


def last_launch(file, data):
    try:
        file["custom_kernel"](data)
    except (TypeError, RuntimeError) as error:
        return str(error)
    return list((ctypes.c_uint64 * 15).in_dll(driver, "last_launch"))


# NVRTC asks a driver that it finds for more than this one has, so it starts first.
nvrtc.nvrtcCompileProgram(nvrtc.nvrtcCreateProgram(b"", b"empty", 0, [], [])[1], 1, [b"--gpu-architecture=sm_90"])
driver = ctypes.CDLL(sys.argv[1])
ctypes.c_int.in_dll(driver, "argument_count").value = 5
status = ctypes.c_int.in_dll(driver, "launch_status")
torch._C._cuda_getDevice, torch._C._cuda_getCurrentRawStream = lambda: 0, lambda index: STREAM
torch.cuda.device = lambda device: contextlib.nullcontext()
torch.cuda.current_stream = lambda: SimpleNamespace(_as_parameter_=ctypes.c_void_p(STREAM))
torch.cuda.get_device_properties = lambda device=None: SimpleNamespace(
    name="pretended", major=9, minor=0, multi_processor_count=1, shared_memory_per_block_optin=100_000,
    shared_memory_per_multiprocessor=0, regs_per_multiprocessor=0, max_threads_per_multi_processor=0, L2_cache_size=0,
)  # fmt: skip
sys.modules["klab"] = sys.modules["cupy"] = None

seen = {}
for path in sys.argv[2:]:
    file = runpy.run_path(path)
    x, y, doubles = (torch.ones(4, dtype=kind).as_subclass(OnGpu) for kind in (torch.float, torch.float, torch.double))
    calls = {"first": (x, False), "again": (y, False), "cooperative": (x, True), "doubles": (doubles, False)}
    seen[path] = {name: last_launch(file, data) for name, data in calls.items()}
    seen[path] |= {"x": x.data_ptr(), "y": y.data_ptr(), "limit": ctypes.c_int.in_dll(driver, "shared_limit").value}
    if "torch" not in path:
        status.value = 1
        seen[path]["refused"] = last_launch(file, (x, False))
        status.value = 0
print(json.dumps(seen))

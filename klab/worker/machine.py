"""The device that a worker runs on, and the software around it."""

import platform
import shutil
from functools import cache
from importlib import metadata

import torch

import klab
from klab.base.errors import MissingError, is_out_of_memory
from klab.records import Machine
from klab.worker import shortcuts, triton
from klab.worker.sensors import Sensors

_PACKAGES = {"triton": ["triton"], "cupy": ["cupy-cuda13x", "cupy-cuda12x", "cupy"]}
CROWDED_OUT = "it ran out of memory, as other processes hold much of the GPU's (see nvidia-smi)"


@cache
def select_device(asked: str | None) -> torch.device:
    if asked == "cpu" or (asked is None and not torch.cuda.is_available()):
        triton.pretend()
        shortcuts.replace("cpu")
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise MissingError(f"--device {asked} needs an NVIDIA GPU, but {why_no_gpu()}. Try --device cpu.")
    index = int((asked or "").partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise MissingError(f"There is no {asked}: this machine has {torch.cuda.device_count()} GPU(s).")
    torch.cuda.set_device(index)
    triton.prepare()
    shortcuts.replace("cuda")
    return torch.device("cuda", index)


def why_no_gpu() -> str:
    missing = []
    if shutil.which("nvidia-smi") is None:
        missing.append("this machine has no NVIDIA driver")
    if torch.version.cuda is None:
        missing.append(f"torch {torch.__version__} was built without CUDA")
    return " and ".join(missing) or "torch sees none (check CUDA_VISIBLE_DEVICES and the driver's version)"


def describe(device: torch.device) -> Machine:
    versions = {"klab": klab.__version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    for name, distributions in _PACKAGES.items():
        if version := next(filter(None, map(installed_version, distributions)), None):
            versions[name] = version
    if device.type == "cpu":
        return Machine("cpu", "CPU", versions)
    versions["cuda"] = str(torch.version.cuda)
    if driver := sensors(device).driver():
        versions["driver"] = driver
    return Machine(str(device), torch.cuda.get_device_name(device), versions)


@cache
def sensors(device: torch.device) -> Sensors:
    return Sensors(str(torch.cuda.get_device_properties(device).uuid))


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def is_crowded_out(error: BaseException) -> bool:
    """Whether `error` is for want of memory that others hold. A request for more than they could free is not."""
    is_on_host = isinstance(error, MemoryError) or "CPUAllocator" in str(error)
    if is_on_host or not (is_out_of_memory(error) and torch.cuda.is_available()):
        return False
    try:
        free, total = torch.cuda.mem_get_info()
    except RuntimeError as again:  # there is not even room for a context
        return is_out_of_memory(again)
    return total - free - torch.cuda.memory_reserved() > max(free, total / 4)


def is_spoiled() -> bool:
    """After a fault such as an illegal address, every later call in this CUDA context fails too."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False

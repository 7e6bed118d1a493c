"""CUDA kernels as callables, on cuda.bindings."""

import posixpath
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from klab.cuda.cards import card
from klab.cuda.launch import _dim3
from klab.cuda.signature import ArgumentBuffer, Signature

from .compiling import compile_cubin, succeeded
from .current import enqueuer


class Kernel:
    """An `extern "C" __global__` function, compiled at its first launch on each device."""

    def __init__(self, source: Path, name: str, defines: dict[str, int | str]) -> None:
        self.file, self.name, self.defines = posixpath.normpath(source).lstrip("/"), name, defines
        self._loaded: dict[int, tuple[Any, Signature, int]] = {}
        self._per_thread = threading.local()

    def __call__(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *args: Any,
        shared: int = 0,
        cooperative: bool = False,
    ) -> None:
        grid = (grid, 1, 1) if type(grid) is int else _dim3(grid)
        block = (block, 1, 1) if type(block) is int else _dim3(block)
        if 0 in grid:
            return
        launch = getattr(self._per_thread, "launch", None)
        if launch is not None and launch(grid, block, args, shared, cooperative):
            return
        # This thread's first launch, another device, or arguments that the kernel does not take.
        device = next((argument.device for argument in args if isinstance(argument, torch.Tensor)), None)
        if device is None or device.type != "cuda":
            raise TypeError(f"{self.name} needs tensors on a GPU")
        with torch.cuda.device(device):
            launch = self._per_thread.launch = self._set_up(device, args)
            launch(grid, block, args, shared, cooperative)

    def prepare(self, grid: Any, block: Any, *scalars: float, shared: int = 0) -> Callable[..., None]:
        """A launch that takes only the leading pointers, and checks their types only at its first call."""
        grid, block, per_thread, checked = _dim3(grid), _dim3(block), self._per_thread, False

        def launch(*tensors: Any) -> None:
            nonlocal checked
            repeat = getattr(per_thread, "repeat", None)
            if not (checked and repeat and repeat(tensors, scalars, grid, block, shared)):
                self(grid, block, *tensors, *scalars, shared=shared)
                checked = True

        return (lambda *tensors: None) if 0 in grid else launch

    def _set_up(self, device: torch.device, first_args: Sequence[Any]) -> Callable[..., bool]:
        from cuda.bindings import driver

        index = device.index
        if not int(succeeded(driver.cuCtxGetCurrent())):  # a new thread has none
            context = succeeded(driver.cuDevicePrimaryCtxRetain(succeeded(driver.cuDeviceGet(index))))
            succeeded(driver.cuCtxSetCurrent(context))
        if index not in self._loaded:
            self._loaded[index] = self._load(driver, device)
        function, signature, most_shared = self._loaded[index]
        buffer = ArgumentBuffer(len(signature.parameters))
        signature.pack(buffer, first_args, device)  # says what is wrong with them, if anything
        enqueue, current_device = enqueuer(function, index, buffer, most_shared), torch._C._cuda_getDevice
        pointers, pack_into, slots = signature._pointers, signature.pack_into, buffer.values

        def launch(grid: Any, block: Any, args: Sequence[Any], shared: int, cooperative: bool) -> bool:
            values = list(args)
            for position, dtypes in pointers:
                tensor = values[position]
                if tensor is None:
                    values[position] = 0
                elif (tensor.dtype in dtypes or not dtypes) and tensor.get_device() == index:
                    values[position] = tensor.data_ptr()
                else:
                    return False
            if current_device() != index:
                return False
            pack_into(slots, 0, *values)
            enqueue(grid, block, shared, cooperative)
            return True

        def repeat(tensors: Sequence[Any], scalars: Sequence[Any], grid: Any, block: Any, shared: int) -> bool:
            addresses = []
            for tensor in tensors:
                if tensor is not None and tensor.get_device() != index:
                    return False
                addresses.append(0 if tensor is None else tensor.data_ptr())
            if current_device() != index:
                return False
            pack_into(slots, 0, *addresses, *scalars)
            enqueue(grid, block, shared, False)
            return True

        self._per_thread.repeat = repeat
        return launch

    def _load(self, driver: Any, device: torch.device) -> tuple[Any, Signature, int]:
        gpu, attribute = card(device), driver.CUfunction_attribute
        cubin = compile_cubin(self.file, self.name, self.defines, gpu.arch)
        module = succeeded(driver.cuModuleLoadData(cubin))
        function = succeeded(driver.cuModuleGetFunction(module, self.name.encode()))
        static = succeeded(driver.cuFuncGetAttribute(attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))
        most = gpu.shared_per_block - static
        succeeded(driver.cuFuncSetAttribute(function, attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most))
        if gpu.arch >= 90:  # a card without large clusters says so at the launch
            driver.cuFuncSetAttribute(function, attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        return function, Signature(self.name, cubin), most


@lru_cache(maxsize=None, typed=True)
def kernel(path: Path, name: str, /, **defines: int | str) -> Kernel:
    """The kernel `name` of the .cu file at `path`, compiled with each define as a macro."""
    return Kernel(path, name, defines)

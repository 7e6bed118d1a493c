"""What the convolutions' launchers share. A plan is worked out once for each shape, and then only looked up."""

from collections.abc import Iterable, Sequence
from math import gcd

import torch

PLANS_KEPT = 4096
VECTOR_BYTES = 16
_C_TYPES = {torch.float32: "float", torch.float16: "__half", torch.bfloat16: "__nv_bfloat16"}
_INT_LIMIT = 2**31 - 2**24  # leaves room for the threads that overshoot the end


def c_type(dtype: torch.dtype) -> str:
    if dtype not in _C_TYPES:
        raise TypeError(f"expected float32, float16 or bfloat16, not {dtype}")
    return _C_TYPES[dtype]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two_from(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Elements from a view's first to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def index_type(*spans: int) -> str:
    return "int" if max(spans) < _INT_LIMIT else "long long"


def alignment(dtype: torch.dtype, address: int, strides: Iterable[int]) -> int:
    """The most elements, up to 16 bytes, that an access can take at `address` and at any multiple of the strides."""
    return gcd(VECTOR_BYTES // dtype.itemsize, address // dtype.itemsize, *strides)


def require_positive(**knobs: int) -> None:
    for knob, value in knobs.items():
        if value < 1:
            raise ValueError(f"{knob} must be at least 1, not {value}")


def require_whole_warps(threads: int) -> None:
    if threads not in range(32, 1025, 32):
        raise ValueError(f"threads must be a multiple of 32 up to 1024, not {threads}")

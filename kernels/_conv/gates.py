"""The strict gate of all three convolutions: each element against the rounding errors that its own sum allows."""

from collections.abc import Callable, Iterator
from math import sqrt
from typing import Any

import torch
from torch import Tensor

TF32_ROUNDING = 2.0**-9
_CHECKED_AT_ONCE = 1 << 23

# torch's own kernels are the baseline, so their limits are declared and not held against them.
TORCH_MISSES = [{"gates": ["strict"], "reason": "in 16-bit types torch rounds between its steps"}]


def rounded_once(function: Callable[..., Any], *given: Any) -> Any:
    """Evaluates in float32 where the first argument is narrower, and rounds only the results."""
    dtype = given[0].dtype
    if dtype.itemsize >= 4:
        return function(*given)
    result = function(
        *(item.float() if isinstance(item, Tensor) and item.is_floating_point() else item for item in given)
    )
    return result.to(dtype) if isinstance(result, Tensor) else tuple(tensor.to(dtype) for tensor in result)


def summation_error(terms: int, magnitude: Tensor) -> Tensor:
    """What float32 may lose in a sum of so many terms, whose absolute values add up to `magnitude`."""
    return 4 * sqrt(terms) * torch.finfo(torch.float32).eps * magnitude


def error_and_bound(got: Tensor, exact: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
    """Adds the output's own rounding to `allowed`. An overflow that the exact result shares is no error."""
    kind = torch.finfo(got.dtype)
    error = (got.double() - exact).abs().masked_fill_(got.isinf() & (got == exact.to(got.dtype)), 0)
    return error, allowed + kind.eps * (exact.abs() + kind.tiny)


def slices(count: int, elements_each: int) -> Iterator[slice]:
    """Cuts an axis into pieces whose float64 copies stay small."""
    step = max(1, _CHECKED_AT_ONCE // max(1, elements_each))
    return (slice(start, start + step) for start in range(0, count, step))

"""What Cholesky and QR share. Their operators take a matrix or a batch of them, and then `precision`."""

from collections.abc import Callable, Hashable
from typing import Any, Literal

import torch
from torch import Tensor

from klab.ops._operator import Operator, without_autocast

Precision = Literal["fp32", "fast"]
Pair = tuple[Tensor, Tensor]


class Factorization(Operator):
    dtypes = (torch.float32,)
    has_vmap_rule = True

    def key(self, a: Tensor, *options: str) -> Hashable:
        return a.shape, a.dtype, a.get_device(), options

    def obstacle(self, a: Tensor, *options: str) -> str | None:
        return "the input is not a matrix" if a.dim() < 2 else None


def bad_precision(precision: object) -> ValueError:
    return ValueError(f"precision must be 'fp32' or 'fast', not {precision!r}")


def on_any_batch(run: Callable[[Tensor], Pair], shape: torch.Size) -> Callable[[Tensor], Pair]:
    """A variant is promised exactly one batch dimension."""
    if len(shape) == 3:
        return run
    batch, flat = shape[:-2], (shape[:-2].numel(), *shape[-2:])

    def flattened(a: Tensor) -> Pair:
        first, second = run(a.reshape(flat))
        return first.view(shape), second.view(batch + second.shape[1:])

    return flattened


def in_full_precision(formula: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Where a flag lets torch round float32 products, the formula runs in float64, which no flag affects."""
    first = tensors[0]
    backend: Any = torch.backends.cuda if first.is_cuda else torch.backends.mkldnn
    exact = backend.matmul.fp32_precision in ("none", "ieee")
    with without_autocast(first):
        return formula(*tensors) if exact else formula(*(tensor.double() for tensor in tensors)).to(first.dtype)

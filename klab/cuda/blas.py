"""A matrix product whose precision is an argument, not a process-wide flag."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import cublas

if TYPE_CHECKING:
    import torch


def gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    math: str = "fp32",
) -> None:
    """out = alpha * a @ b + beta * out, in place. With beta 0, `out` is not read.

    The tensors are 2-D or 3-D views in which one of the last two strides is 1; a 2-D operand serves the
    whole batch. `a` and `b` are both float32, float16 or bfloat16, and `out` is float32, as are the sums.
    math="tf32" rounds float32 operands to TF32. `out` must share no element with `a` or `b`.
    """
    plan = cublas.plan(
        (a.shape, a.stride(), a.dtype), (b.shape, b.stride(), b.dtype), (out.shape, out.stride(), out.dtype), math
    )
    device = out.device
    if a.device != device or b.device != device:
        raise TypeError(f"gemm: the tensors are on {a.device}, {b.device} and {device}")
    if plan is None:  # a size is zero
        out.detach().copy_(out.detach() * beta if beta else out.new_zeros(()))
    elif out.is_cuda:
        cublas.run(plan, a.data_ptr(), b.data_ptr(), out.data_ptr(), alpha, beta, device.index)
    elif not out.is_meta:
        _gemm_on_host(a.detach(), b.detach(), out.detach(), alpha, beta, math)


def _gemm_on_host(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, alpha: float, beta: float, math: str) -> None:
    import torch

    a, b = a.float(), b.float()
    if math == "tf32":
        a, b = _round_to_tf32(a), _round_to_tf32(b)
    # Some CPUs follow torch's flags too, and would multiply float32 in bfloat16.
    if torch.backends.mkldnn.matmul.fp32_precision not in ("none", "ieee"):  # type: ignore[attr-defined]
        a, b = a.double(), b.double()
    with torch.autocast("cpu", enabled=False):
        product = a @ b
    if beta:
        out.mul_(beta).add_(product, alpha=alpha)
    else:
        out.copy_(product.mul_(alpha))


def _round_to_tf32(x: torch.Tensor) -> torch.Tensor:
    import torch

    rounded = ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
    return torch.where(x.isnan(), x, rounded)

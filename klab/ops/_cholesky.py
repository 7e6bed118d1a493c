"""torch.linalg.cholesky and cholesky_ex."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from klab.ops._factorization import Factorization, Pair, Precision, bad_precision, in_full_precision, on_any_batch

_Result = torch.return_types.linalg_cholesky_ex  # type: ignore[attr-defined]


def cholesky(a: Tensor, *, upper: bool = False, precision: Precision = "fp32") -> Tensor:
    """As torch.linalg.cholesky. It waits for the GPU, to raise LinAlgError if a matrix is not positive definite."""
    if precision not in ("fp32", "fast"):
        raise bad_precision(precision)
    return CHOLESKY.call(a.mT, precision).mT if upper else CHOLESKY.call(a, precision)


def cholesky_ex(a: Tensor, *, upper: bool = False, check_errors: bool = False, precision: Precision = "fp32") -> Any:
    """As torch.linalg.cholesky_ex: (L, info). Without `check_errors` it never waits for the GPU."""
    if precision not in ("fp32", "fast"):
        raise bad_precision(precision)
    if check_errors:
        factor = cholesky(a, upper=upper, precision=precision)
        return _Result((factor, a.new_zeros(a.shape[:-2], dtype=torch.int32)))
    factor, info = CHOLESKY_EX.call(a.mT if upper else a, precision)
    return _Result((factor.mT if upper else factor, info))


class _CholeskyEx(Factorization):
    kernel = "cholesky"

    def obstacle(self, a: Tensor, *options: str) -> str | None:
        return "the input is not a square matrix" if a.dim() < 2 or a.shape[-1] != a.shape[-2] else None

    def case(self, a: Tensor, precision: str) -> dict[str, Any]:
        return {"batch": a.shape[:-2].numel(), "n": a.shape[-1], "precision": precision}

    def adapt(self, run: Callable[..., Any], a: Tensor, precision: str) -> Callable[..., Any]:
        def with_info(matrices: Tensor) -> Pair:
            output = run(matrices)
            return (output, _first_bad_pivot(output)) if type(output) is Tensor else output

        factor = on_any_batch(with_info, a.shape)
        return lambda a, precision: factor(a)

    def by_torch(self, a: Tensor, precision: str) -> Any:
        return torch.linalg.cholesky_ex(a)

    def fake(self, a: Tensor, precision: str) -> Any:
        return a.new_empty(a.shape), a.new_empty(a.shape[:-2], dtype=torch.int32)

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(output if isinstance(output, Tensor) else output[0])

    def backward(self, ctx: Any, grad_factor: Tensor, *grad_info: Any) -> tuple[Tensor | None, ...]:
        return in_full_precision(_gradient, *ctx.saved_tensors, grad_factor), None


class _Cholesky(_CholeskyEx):
    """The check is part of the operator, so that no compiler drops it as dead code."""

    def adapt(self, run: Callable[..., Any], a: Tensor, precision: str) -> Callable[..., Any]:
        unchecked = super().adapt(run, a, precision)

        def checked(a: Tensor, precision: str) -> Tensor:
            factor, info = unchecked(a, precision)
            torch._linalg_check_errors(info, "linalg.cholesky", is_matrix=a.dim() == 2)
            return factor

        return checked

    def by_torch(self, a: Tensor, precision: str) -> Any:
        return torch.linalg.cholesky(a)

    def fake(self, a: Tensor, precision: str) -> Any:
        return a.new_empty(a.shape)


def _first_bad_pivot(factor: Tensor) -> Tensor:
    """`info`, for a variant that returns only L."""
    failed, index = (~(factor.diagonal(dim1=1, dim2=2) > 0)).max(dim=1)
    return (index + 1).mul_(failed).int()


def _gradient(factor: Tensor, grad_factor: Tensor) -> Tensor:
    """L⁻ᵀ·S·L⁻¹, where S is half the symmetric matrix that has the lower triangle of Lᵀ·dL."""
    lower = (factor.mT @ grad_factor).tril()
    half_solved = torch.linalg.solve_triangular(factor.mT, 0.5 * (lower + lower.tril(-1).mT), upper=True)
    return torch.linalg.solve_triangular(factor, half_solved, upper=False, left=False)


CHOLESKY_EX = _CholeskyEx("cholesky_ex", "(Tensor a, str precision) -> (Tensor, Tensor)")
CHOLESKY = _Cholesky("cholesky", "(Tensor a, str precision) -> Tensor", (torch.Tag.cudagraph_unsafe,))

"""Runs a spec's accuracy tests on an output."""

import math
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from klab.catalog.flags import PRECISION
from klab.records import Gate
from klab.worker.tensors import tensors_in

STRICT = "strict"
# Without a `check`, an element may be off by this many roundings of itself and of the output's typical size.
_DEFAULT_ROUNDINGS = {torch.float16: 4, torch.bfloat16: 4, torch.float32: 128, torch.float64: 4096}


def malformed(output: Any, expected: Any, optional: int, device: torch.device) -> str | None:
    """How the output's form differs from the expected one, whose last `optional` tensors may be left out."""
    got, wanted = tensors_in(output), tensors_in(expected)
    if not len(wanted) - optional <= len(got) <= len(wanted):
        return f"it returned {len(got)} tensor(s) in a {type(output).__name__}; expected {len(wanted)}"
    for index, (tensor, model) in enumerate(zip(got, wanted, strict=False)):
        name = f"output {index}" if len(wanted) > 1 else "the output"
        if type(tensor) is not Tensor:
            return f"{name} is a {type(tensor).__name__}, not a plain torch.Tensor"
        for quality, has, needs in (
            ("shape", tuple(tensor.shape), tuple(model.shape)),
            ("dtype", tensor.dtype, model.dtype),
            ("device", tensor.device, device),
        ):
            if has != needs:
                return f"{name} has {quality} {has}; expected {needs}"
    return None


def measure(spec: ModuleType, case: Any, inputs: tuple[Any, ...], output: Any) -> list[Gate]:
    """Each gate at its worst element. A check may yield one gate many times, a piece of the output each."""
    pieces = spec.check(case, inputs, output) if hasattr(spec, "check") else _near_reference(spec, inputs, output)
    worst: dict[str, Gate] = {}
    for name, error, bound, *origin in pieces:
        if error.numel():
            gate = _worst_element(name, error, bound, origin[0] if origin else ())
            if name not in worst or gate.share > worst[name].share:
                worst[name] = gate
    for gate in worst.values():
        gate.decides = gate.tier != STRICT or getattr(case, PRECISION, None) != "fast"
    return list(worst.values())


def _worst_element(name: str, error: Tensor, bound: Tensor | float, origin: tuple[int, ...]) -> Gate:
    error = error if error.is_floating_point() else error.double()
    limit = torch.as_tensor(bound, dtype=error.dtype, device=error.device).expand_as(error)
    # NaN must fail, and an exact result must pass a bound of zero.
    share = (error / limit).masked_fill_(error == 0, 0).nan_to_num_(nan=math.inf, posinf=math.inf)
    flat = int(share.argmax())
    where: list[int] = []
    for size in reversed(share.shape):
        flat, index = divmod(flat, size)
        where.insert(0, index)
    at = tuple(where)
    shifted = [index + offset for index, offset in zip(where, [*origin, *[0] * len(where)], strict=False)]
    return Gate(name, float(share[at]), float(error[at]), float(limit[at]), shifted)


def _near_reference(spec: ModuleType, inputs: tuple[Any, ...], output: Any) -> Iterator[tuple[str, Tensor, Any]]:
    """The default check: the reference in float64, with a tolerance that follows the output's own scale."""
    wide = [item.double() if isinstance(item, Tensor) and item.is_floating_point() else item for item in inputs]
    outputs = tensors_in(output)
    for index, (got, exact) in enumerate(zip(outputs, tensors_in(spec.reference(*wide)), strict=False)):
        name = f"close: output {index}" if len(outputs) > 1 else "close"
        if not got.is_floating_point():
            yield name, got != exact, 0.0
            continue
        exact, kind = exact.double(), torch.finfo(got.dtype)
        size = exact.abs().nan_to_num(nan=0, posinf=0)
        bound = _DEFAULT_ROUNDINGS.get(got.dtype, 1) * kind.eps * (size + size.mean()) + kind.eps * kind.tiny
        agree = (got == exact.to(got.dtype)) | (got.isnan() & exact.isnan())
        yield name, (got.double() - exact).abs().masked_fill(agree, 0), bound

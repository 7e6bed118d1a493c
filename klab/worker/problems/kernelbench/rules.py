"""What counts as right on a KernelBench task: by its own procedure, and by klab's gates."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from klab.base.errors import is_out_of_memory, locate
from klab.worker.tensors import map_tensors, pieces, tensors_in

SEED = 42

_TRIALS = 5
_TOLERANCE = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 1e-2}
# Of the output's own size. It leaves room for TF32, which torch's convolutions use unasked.
_SCALED_TOLERANCE = {"float32": 1e-2, "float16": 5e-2, "bfloat16": 2e-1}
_NOISE = 2.5e-7  # an output that is all cancellation, such as the mean of a normalised row, is about this large
_ELEMENTS_AT_ONCE = 1 << 24


def gates(output: Any, expected: Any, dtype: str, on_own_inputs: bool) -> Iterator[tuple[Any, ...]]:
    """The published tolerance is absolute, so it passes zeros where the answer is small. The scaled one does not."""
    tensors = tensors_in(output)
    for position, (whole, right) in enumerate(zip(tensors, tensors_in(expected), strict=True)):
        which = f": output {position}" * (len(tensors) > 1)
        indices = list(pieces(right, _ELEMENTS_AT_ONCE))
        typical = sum(_finite_size(right[index]).sum(dtype=torch.float64) for index in indices) / max(right.numel(), 1)
        for index in indices:
            got, wanted, origin = whole[index], right[index], [part.start for part in index]
            if not got.is_floating_point():
                yield f"published{which}", got != wanted, 0.0, origin
                continue
            error = (got.float() - wanted.float()).abs_().masked_fill_(got == wanted, 0)
            if on_own_inputs:
                yield f"published{which}", error, _TOLERANCE[dtype] * (1 + _finite_size(got)), origin
            yield f"scaled{which}", error, _SCALED_TOLERANCE[dtype] * (_finite_size(wanted) + typical) + _NOISE, origin


def is_close(output: Any, expected: Any) -> bool:
    pairs = zip(tensors_in(output), tensors_in(expected), strict=True)
    return not any(_flaw(got, wanted, _TOLERANCE["float32"]) for got, wanted in pairs)


def _finite_size(tensor: Tensor) -> Tensor:
    return tensor.float().abs().nan_to_num_(nan=0, posinf=0)


def trials(
    reference: Callable[..., Any],
    solution: Callable[..., Any],
    get_inputs: Callable[[], Any],
    device: torch.device,
    dtype: str,
) -> str:
    """Why KernelBench fails the solution, or "". Its quirks are kept, since this is to predict its verdict."""
    torch.manual_seed(SEED)
    seeds = [int(torch.randint(0, 2**32 - 1, (1,))) for _ in range(_TRIALS)]
    for number, seed in enumerate(seeds, start=1):
        torch.manual_seed(seed)
        inputs = map_tensors(lambda tensor: tensor.to(device, getattr(torch, dtype)), get_inputs())
        torch.manual_seed(seed)
        who = "the task's own model, with every input cast to floating point,"
        try:
            with torch.no_grad():
                expected = reference(*inputs)
                who = "it"
                flaw = _flaw(solution(*inputs), expected, _TOLERANCE[dtype])
        except Exception as error:
            if is_out_of_memory(error):
                raise
            flaw = f"{who} raises {locate(error).splitlines()[0]}"
        if flaw:
            return f"in trial {number} of {_TRIALS}, {flaw}"
        inputs = expected = None
    return ""


def _flaw(got: Tensor, expected: Tensor, tolerance: float) -> str:
    if got.shape != expected.shape:
        return f"the shape is {tuple(got.shape)} and not {tuple(expected.shape)}"
    for index in pieces(expected, _ELEMENTS_AT_ONCE):
        if not torch.allclose(expected[index], got[index], tolerance, tolerance):
            return f"an element is off by {(expected[index] - got[index]).abs().max():.3g}"
    return ""

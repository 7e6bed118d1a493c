"""Four scans of each plane through one shared filter, added to the plane.

x (B, C, H, W) is flattened along its rows, its mirrored rows, its columns and its mirrored columns. Each sequence is
filtered with weight (C, K) and bias (C), with K / 2 zeros at its two ends, and mapped back. So taps cross the ends
of rows and columns, and the bias counts four times.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from .._conv.families import (
    ITEM_BYTES,
    Dtype,
    Family,
    activations,
    biases,
    dtype_of,
    parameters,
    remarks,
    require_range,
)
from .._conv.gates import error_and_bound, rounded_once, slices, summation_error
from .torch import run as four_scans

CLOCK = "device"


@dataclass(frozen=True)
class Case:
    batch: int = 4
    channels: int = 64
    height: int = 32
    width: int = 32
    k: int = field(default=3, metadata={"help": "taps; odd"})
    dtype: Dtype = "float32"
    case: Family = field(default="normal", metadata={"help": "family of inputs"})

    def __post_init__(self) -> None:
        if self.k % 2 == 0:
            raise ValueError(f"--k must be odd, not {self.k}")
        require_range(self.case, self.dtype)

    def __str__(self) -> str:
        shape = f"{self.batch} × {self.channels} × {self.height} × {self.width}"
        return shape + remarks(self.case, self.dtype, self.k != 3 and f"k {self.k}")


SUITE = [
    Case(64, 96, 56, 56),
    Case(64, 384, 14, 14),
    Case(16, 64, 128, 128),
    Case(4, 64, 512, 512),
    Case(64, 192, 28, 28, k=7),
]
AWKWARD = [Case(2, 5, 7, 7), Case(2, 3, 1, 9), Case(2, 3, 9, 1), Case(1, 2, 67, 131, k=5), Case(2, 3, 5, 2, k=7)]
CPU_SUITE = [Case(2, 16, 56, 56), Case(2, 48, 14, 14), Case(2, 24, 28, 28, k=7)]

_CPU_ELEMENTS = 1 << 19


def cpu_sized(case: Case) -> Case:
    height, width = min(case.height, 512), min(case.width, 512)
    planes = _CPU_ELEMENTS // max(height * width, 256)
    channels = min(case.channels, planes // 2)
    return replace(case, batch=min(case.batch, planes // channels), channels=channels, height=height, width=width)


def inputs(case: Case) -> tuple[Tensor, Tensor, Tensor]:
    return (
        activations(case.case, (case.batch, case.channels, case.height, case.width), case.dtype),
        parameters(case.case, (case.channels, case.k), case.dtype),
        biases(case.case, case.channels, case.dtype),
    )


def case_of(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Case:
    batch, channels, height, width = x.shape
    return Case(batch, channels, height, width, weight.shape[-1], dtype_of(x))


def reference(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return rounded_once(four_scans, x, weight, bias)


def outputs(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.empty_like(x, device="meta")


def check(case: Case, inputs: tuple[Tensor, Tensor, Tensor], output: Tensor) -> Iterator[tuple[Any, ...]]:
    x, weight, bias = inputs
    terms = 1 + 4 * (weight.shape[-1] + 1)
    for channels in slices(x.shape[1], x[:, 0].numel()):
        piece = [tensor.double() for tensor in (x[:, channels], weight[channels], bias[channels])]
        allowed = summation_error(terms, reference(*map(torch.abs, piece)))
        yield "strict", *error_and_bound(output[:, channels], reference(*piece), allowed), (0, channels.start)


def cost(case: Case) -> dict[str, Any]:
    elements = case.batch * case.channels * case.height * case.width
    return {
        "bytes": (2 * elements + case.channels * (case.k + 1)) * ITEM_BYTES[case.dtype],
        "flops": 2 * elements * (2 * case.k - 1),
    }

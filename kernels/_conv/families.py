"""The families of inputs of all three convolutions."""

from collections.abc import Sequence
from typing import Literal, cast

import torch
from torch import Tensor

Family = Literal["normal", "positive", "offset", "impulse", "huge", "tiny"]
Dtype = Literal["float32", "float16", "bfloat16"]

ITEM_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}
_SCALES = {"huge": 1e15, "tiny": 1e-15}
_OFFSET = 100.0


def dtype_of(x: Tensor) -> Dtype:
    return cast(Dtype, str(x.dtype).removeprefix("torch."))


def require_range(family: str, dtype: str) -> None:
    if dtype == "float16" and family in _SCALES:
        raise ValueError(f"float16 cannot hold the family {family}")


def remarks(family: str, dtype: str, *others: str | bool) -> str:
    """The end of a case's label: whatever is not the default."""
    said = (dtype != "float32" and dtype, *others, family != "normal" and family)
    return "".join(f", {remark}" for remark in said if remark)


def activations(family: str, shape: Sequence[int], dtype: str) -> Tensor:
    kind = getattr(torch, dtype)
    if family == "impulse":
        x = torch.zeros(shape, dtype=kind)
        return x.view(-1).index_fill_(0, torch.randint(x.numel(), (1,)), 1).view(shape)
    x = parameters(family, shape, dtype)
    return x.add_(_OFFSET) if family == "offset" else x.mul_(_SCALES[family]) if family in _SCALES else x


def parameters(family: str, shape: Sequence[int], dtype: str) -> Tensor:
    return (torch.rand if family == "positive" else torch.randn)(shape, dtype=getattr(torch, dtype))


def biases(family: str, channels: int, dtype: str) -> Tensor:
    """They follow the scale of x, so that they hide none of its terms."""
    return parameters(family, (channels,), dtype).mul_(_SCALES.get(family, 1))

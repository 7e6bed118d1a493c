"""Walking the tensors in nested inputs and outputs."""

from typing import Any

import torch
from torch import Tensor

_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_COMPARED_AT_ONCE = 1 << 27


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, tuple | list) else []


def total_bytes(value: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(value))


def same_bits(a: Tensor, b: Tensor) -> bool:
    """Equality under which NaN equals itself and zero differs from minus zero."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.is_complex():
        a, b = torch.view_as_real(a), torch.view_as_real(b)
    word = _WORDS[a.element_size()]
    parts = (tensor.detach().view(word).reshape(-1).split(_COMPARED_AT_ONCE) for tensor in (a, b))
    return all(torch.equal(x, y) for x, y in zip(*parts, strict=True))

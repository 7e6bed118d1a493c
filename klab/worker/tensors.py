"""Walking and copying the tensors in nested inputs and outputs."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, tuple | list) else []


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with each tensor changed, in the order of `tensors_in`."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: map_tensors(change, item) for key, item in value.items()}
    if not isinstance(value, tuple | list):
        return value
    items = [map_tensors(change, item) for item in value]
    return getattr(value, "_make", type(value))(items)


def total_bytes(value: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(value))


def span(tensor: Tensor) -> int:
    """The elements from a tensor's first to its last, gaps included."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0


def storage_bytes(tensor: Tensor) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def copied(value: Any, margin: int = 0) -> Any:
    """A copy that keeps strides, alignment and shared storage. `margin` bytes of ones lie on each side."""
    copies: dict[int, Tensor] = {}

    def copy(tensor: Tensor) -> Tensor:
        source = storage_bytes(tensor)
        if source.data_ptr() not in copies:
            copies[source.data_ptr()] = torch.nn.functional.pad(source, (margin, margin), value=0xFF)
        offset = tensor.storage_offset() + margin // tensor.element_size()
        view = tensor.new_empty(0).set_(
            copies[source.data_ptr()].untyped_storage(), offset, tensor.shape, tensor.stride()
        )
        return view.requires_grad_(tensor.requires_grad)

    return map_tensors(copy, value)


def refilled(old: Any, new: Any) -> Any:
    """`new`, with its values moved into the tensors of `old` wherever the layouts agree."""
    homes = iter(tensors_in(old))

    def move(tensor: Tensor) -> Tensor:
        home = next(homes, None)
        if home is None or (home.shape, home.stride(), home.dtype) != (tensor.shape, tensor.stride(), tensor.dtype):
            return tensor
        flat = (span(tensor),), (1,)
        home.detach().as_strided(*flat).copy_(tensor.detach().as_strided(*flat))
        return home

    return map_tensors(move, new)


def overlap(a: Tensor, b: Tensor) -> bool:
    a_end, b_end = (tensor.data_ptr() + span(tensor) * tensor.element_size() for tensor in (a, b))
    return a.device == b.device and max(a.data_ptr(), b.data_ptr()) < min(a_end, b_end)


def pieces(tensor: Tensor, most: int) -> Iterator[tuple[slice, ...]]:
    """Indices that cut a tensor into pieces of at most `most` elements."""
    if tensor.numel() <= most:
        yield ()
    elif step := most // tensor[0].numel():
        yield from ((slice(first, first + step),) for first in range(0, len(tensor), step))
    else:
        yield from ((slice(at, at + 1), *rest) for at in range(len(tensor)) for rest in pieces(tensor[0], most))

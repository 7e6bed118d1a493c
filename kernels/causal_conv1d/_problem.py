"""Checks a call's operands, and says what the kernels need to know about them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from klab import cuda

from .._conv.launching import VECTOR_BYTES, alignment, c_type, index_type, span

WIDEST_UNROLLED = 16
# A tensor's shape, strides, dtype and address within 16 bytes.
Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype, int]
# All that a plan depends on: x's layout, weight's shape and dtype, the shapes of bias, initial_states and seq_idx,
# and the activation.
Key = tuple[Any, ...]
Operands = tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None]


def prepare(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None, states: Tensor | None, ids: Tensor | None
) -> tuple[Operands, Key]:
    """The kernels' first five arguments. Only the small ones are ever copied."""
    if bias is not None:
        if bias.dtype is not weight.dtype:
            weight, bias = weight.float(), bias.float()
        bias = _packed(bias)
    if states is not None:
        states = states.to(x.dtype).contiguous()
    if ids is not None:
        if ids.is_floating_point():
            raise TypeError(f"seq_idx must hold integers, not {ids.dtype}")
        ids = _packed(ids.int())
    key = (
        (x.shape, x.stride(), x.dtype, x.data_ptr() % VECTOR_BYTES),
        weight.shape,
        weight.dtype,
        None if bias is None else bias.shape,
        None if states is None else states.shape,
        None if ids is None else ids.shape,
        activation,
    )
    return (x, _packed(weight), bias, states, ids), key


def _packed(tensor: Tensor) -> Tensor:
    if tensor.is_contiguous() and not tensor.data_ptr() % VECTOR_BYTES:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def require_shape(name: str, shape: tuple[int, ...] | None, expected: tuple[int, ...]) -> None:
    if shape is not None and shape != expected:
        raise ValueError(f"{name} must have shape {tuple(expected)}, not {tuple(shape)}")


@dataclass(frozen=True)
class View:
    """x or grad_y. The stride of an axis of size 1 means nothing, and is zero here."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    address: int

    @classmethod
    def of(cls, layout: Layout) -> "View":
        shape, strides, dtype, address = layout
        return cls(tuple(shape), tuple(s * (n > 1) for n, s in zip(shape, strides, strict=True)), dtype, address)

    def has_strides(self, strides: tuple[int, ...]) -> bool:
        return self.strides == View.of((self.shape, strides, self.dtype, 0)).strides

    def alignment(self, axis: int) -> int:
        """How many elements along this axis one load can take."""
        others = [stride for index, stride in enumerate(self.strides) if index != axis]
        return alignment(self.dtype, self.address, [self.shape[axis], *others]) if self.strides[axis] == 1 else 1


@dataclass(frozen=True)
class Problem:
    x: View
    width: int
    weight_type: torch.dtype
    silu: bool
    states: bool
    packed: bool

    @classmethod
    def of(cls, key: Key, final_states: bool) -> "Problem":
        layout, weight, weight_type, bias, states, ids, activation = key
        x = View.of(layout)
        if len(x.shape) != 3:
            raise ValueError(f"x must have shape (batch, dim, length), not {x.shape}")
        batch, dim, length = x.shape
        if len(weight) != 2 or weight[0] != dim or weight[1] < 1:
            raise ValueError(f"weight must have shape ({dim}, width) with at least one tap, not {tuple(weight)}")
        require_shape("bias", bias, (dim,))
        require_shape("initial_states", states, (batch, dim, weight[1] - 1))
        require_shape("seq_idx", ids, (batch, length))
        if activation not in (None, "silu", "swish"):
            raise ValueError(f"activation must be None, 'silu' or 'swish', not {activation!r}")
        return cls(x, weight[1], weight_type, bool(activation), final_states or states is not None, ids is not None)

    @property
    def vector(self) -> int:
        return VECTOR_BYTES // self.x.dtype.itemsize

    @property
    def channel_last(self) -> bool:
        return self.x.strides[1] == 1 and self.x.strides[2] > 1

    @property
    def output_strides(self) -> tuple[int, ...]:
        _, dim, length = self.x.shape
        return (dim * length, 1, dim) if self.channel_last else (dim * length, length, 1)

    @property
    def state_shape(self) -> tuple[int, ...]:
        return (*self.x.shape[:2], self.width - 1)

    def kernel(self, file: str, name: str, views: list[View], **defines: int) -> cuda.Kernel:
        batch, dim, length = self.x.shape
        return cuda.kernel(
            Path(__file__).with_name(f"{file}.cu"),
            f"causal_conv1d_{name}",
            X=c_type(self.x.dtype),
            WEIGHT=c_type(self.weight_type),
            INDEX=index_type(batch * dim * (length + self.width), *(span(v.shape, v.strides) for v in views)),
            WIDTH=self.width,
            SILU=self.silu,
            STATES=self.states,
            PACKED=self.packed,
            **defines,
        )

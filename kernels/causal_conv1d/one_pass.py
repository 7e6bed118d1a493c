"""Reads x once and writes y once, in CUDA: the zeros before a row are selected in registers, never stored."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import _empty_strided_cuda  # type: ignore[attr-defined]

from .._conv.launching import VECTOR_BYTES, layout_of, packed_filter, require_shape
from ._plans import backward_plan, forward_plan
from ._problem import prepare_sequences

SPACE = {"threads": [128, 256, 512], "vectors": [1, 2, 4], "steps": [4, 8, 16], "rounds": [4, 8, 16]}


def run(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    seq_idx: Tensor | None = None,
    grad_y: Tensor | None = None,
    grad_final_states: Tensor | None = None,
    *,
    threads: int = 0,
    vectors: int = 1,
    steps: int = 0,
    rounds: int = 0,
) -> Tensor | tuple[Tensor, ...]:
    """A thread takes `vectors` × 16 bytes of a channel-first x, or `steps` steps of a channel-last one; 0 chooses."""
    if grad_y is not None:
        gradients = backward(
            x, weight, bias, activation, initial_states, seq_idx, grad_y, grad_final_states, steps=steps, rounds=rounds
        )
        return tuple(gradient for gradient in gradients if gradient is not None)
    # Host time counts here, so the usual call reads each attribute once and enters no other Python function.
    weight_type = weight.dtype
    if (
        weight.data_ptr() % VECTOR_BYTES
        or not weight.is_contiguous()
        or (bias is not None and (bias.dtype is not weight_type or not bias.is_contiguous()))
    ):
        weight, bias = packed_filter(weight, bias)
        weight_type = weight.dtype
    sequences = None
    if initial_states is not None or seq_idx is not None or return_final_states:
        initial_states, seq_idx, sequences = prepare_sequences(x, initial_states, seq_idx, return_final_states)
    launch, y_strides = forward_plan(
        x.shape, x.stride(), x.dtype, x.data_ptr() % VECTOR_BYTES, weight.shape, weight_type,
        None if bias is None else bias.shape, activation, sequences, threads, vectors, steps,
    )  # fmt: skip
    y = x.new_empty_strided(x.shape, y_strides) if y_strides else torch.empty_like(x)
    final_states = x.new_empty((*x.shape[:2], weight.shape[1] - 1)) if return_final_states else None
    launch(x, weight, bias, initial_states, seq_idx, y, final_states)
    if final_states is None:
        return y
    if not x.numel():
        _pass_on(initial_states, final_states)
    return y, final_states


def _for_one_layout(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Callable[..., Any]:
    """`run` with its plan looked up beforehand, for klab.ops, which has already told its calls apart.

    Every call must have this x's shape, strides, dtype and device, this weight's shape, and a bias if this one has.
    The result takes the operator's arguments, of which the states and the ids must be None.
    """
    weight_type, bias_shape = weight.dtype, None if bias is None else bias.shape
    launch, y_strides = forward_plan(
        x.shape, x.stride(), x.dtype, 0, weight.shape, weight_type, bias_shape, activation, None, 0, 1, 0
    )
    shape, strides, dtype, device = tuple(x.shape), y_strides or x.stride(), x.dtype, x.get_device()
    current_device = torch._C._cuda_getDevice if x.is_cuda else lambda: None

    def call(x: Tensor, weight: Tensor, bias: Tensor | None, states: None, ids: None, activation: str | None) -> Any:
        if (
            (x.data_ptr() | weight.data_ptr()) % VECTOR_BYTES
            or weight.dtype is not weight_type
            or not weight.is_contiguous()
            or (
                bias is not None
                and not (bias.dtype is weight_type and bias.shape == bias_shape and bias.is_contiguous())
            )
        ):
            return run(x, weight, bias, activation)
        if current_device() == device:
            y = _empty_strided_cuda(shape, strides, dtype)  # as torch.compile's code does, past the dispatcher
        else:
            y = x.new_empty_strided(shape, strides)
        launch(x, weight, bias, None, None, y, None)
        return y

    return call


# klab.ops prefers this to `run`, so a copy of this file whose `run` differs must change or drop it.
run.for_one_layout = _for_one_layout  # type: ignore[attr-defined]


def backward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    initial_states: Tensor | None,
    seq_idx: Tensor | None,
    grad_y: Tensor,
    grad_final_states: Tensor | None = None,
    *,
    steps: int = 0,
    rounds: int = 0,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """The gradients of x, weight, bias and initial_states. A thread takes up to `rounds` pieces; 0 chooses."""
    taps, offsets = packed_filter(weight, bias)
    states, ids, sequences = prepare_sequences(x, initial_states, seq_idx, grad_final_states is not None)
    if grad_final_states is not None:
        require_shape("grad_final_states", grad_final_states.shape, (*x.shape[:2], weight.shape[-1] - 1))
        grad_final_states = grad_final_states.to(x.dtype).contiguous()
    key = (*layout_of(x), taps.shape, taps.dtype, None if offsets is None else offsets.shape, activation, sequences)
    plan = backward_plan(key, layout_of(grad_y), steps, rounds)

    grad_x, grad_weight = x.new_empty_strided(x.shape, plan.output_strides), torch.empty_like(taps)
    grad_bias, grad_initial = [None if tensor is None else torch.empty_like(tensor) for tensor in (offsets, states)]
    if x.numel():
        partial = x.new_empty(plan.partial_floats, dtype=torch.float32) if plan.sum_slabs else None
        kernel, grid, block, sizes, shared = plan.launch
        outputs = (grad_x, grad_initial, grad_weight, grad_bias, partial)
        kernel(grid, block, x, taps, offsets, states, ids, grad_y, grad_final_states, *outputs, *sizes, shared=shared)
        if plan.sum_slabs:
            kernel, grid, block, sizes, _ = plan.sum_slabs
            kernel(grid, block, partial, grad_weight, grad_bias, *sizes)
    else:
        for source, gradient in ((None, grad_weight), (None, grad_bias), (grad_final_states, grad_initial)):
            if gradient is not None:
                _pass_on(source, gradient)
    return grad_x, _like(weight, grad_weight), _like(bias, grad_bias), _like(initial_states, grad_initial)


def _like(operand: Tensor | None, gradient: Any) -> Any:
    return gradient if operand is None or operand.dtype is gradient.dtype else gradient.to(operand.dtype)


def _pass_on(source: Tensor | None, target: Tensor) -> None:
    """A row of no steps leaves its state as it was."""
    if source is None:
        target.zero_()
    else:
        target.copy_(source.detach())

"""Recognises a call of causal_conv1d that is like an earlier one in all but its addresses and values.

Reading the tensors' attributes in Python takes as long as the launch. One of torch.compile's guards compares them all
at once: types, shapes, strides, dtypes, devices, requires_grad and dispatch keys.
"""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor, is_grad_enabled
from torch._C._dynamo import guards

from klab.ops._operator import CHOICES_KEPT, Operator, is_plain, is_transformed

_LAYOUTS_A_SHAPE = 8


def call(operator: Operator, x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Any:
    """`operator.call` without states or sequence ids."""
    if not is_transformed():
        try:
            earlier = operator.repeats[x.shape, bias is None, activation]
        except (KeyError, AttributeError, TypeError):  # the last two, from arguments of the wrong type
            earlier = ()
        for fits, requires_grad, route, run in earlier:
            if fits(x, weight) if bias is None else fits(x, weight, bias):
                if requires_grad and is_grad_enabled():
                    return operator.function.apply(x, weight, bias, None, None, activation)
                try:
                    return run(x, weight, bias, None, None, activation)
                except Exception as error:
                    return operator.recover(error, route, (x, weight, bias, None, None, activation))
        if len(earlier) < _LAYOUTS_A_SHAPE:
            _remember(operator, x, weight, bias, activation)
    return operator.call(x, weight, bias, None, None, activation)


def _remember(operator: Operator, x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> None:
    tensors, args = (x, weight) if bias is None else (x, weight, bias), (x, weight, bias, None, None, activation)
    if not (hasattr(guards, "TensorGuards") and all(map(is_plain, tensors))) or operator.eager_obstacle(args):
        return
    route, run, variant = operator.choice(args)
    if run is None or variant is None:
        return
    fits = guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    repeat = fits, any(tensor.requires_grad for tensor in tensors), route, _with_memo(variant) or run
    if len(operator.repeats) >= CHOICES_KEPT:
        operator.repeats.clear()
    key = x.shape, bias is None, activation
    operator.repeats[key] = (*operator.repeats.get(key, ()), repeat)


def _with_memo(run: Callable[..., Any]) -> Callable[..., Any] | None:
    """A `run` that takes a `layout_memo` gets a list for each guard, where it may keep what it has looked up."""
    if "layout_memo" not in inspect.signature(run, follow_wrapped=False).parameters:
        return None
    memo: list[Any] = []
    return lambda x, weight, bias, states, ids, activation: run(x, weight, bias, activation, layout_memo=memo)

"""A thread an output, which visits only the taps that land on an input. It takes every layer, slowly."""

from functools import lru_cache
from math import prod

from torch import Tensor

from .._conv.launching import PLANS_KEPT, ceil_div
from ._problem import Key, Pair, Plan, Problem, execute

_THREADS = 256


def run(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
) -> Tensor:
    return execute(plan, (), x, weight, bias, stride, padding, output_padding, groups, dilation)


@lru_cache(PLANS_KEPT)
def plan(key: Key) -> Plan:
    p = Problem.of(key)
    shape = p.layer.output_shape
    taps = [size for a in (p.layer.rows, p.layer.columns) for size in (a.k, a.stride, a.padding, a.dilation)]
    return Plan(shape, p.kernel("direct").prepare(ceil_div(prod(shape), _THREADS), _THREADS, *p.sizes, *taps))

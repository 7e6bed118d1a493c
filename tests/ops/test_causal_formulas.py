"""The written-out gradients, which serve when no kernel does, are autograd's."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops_support import assert_close

from klab.ops import _causal_formulas as formulas


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.tuples(*(st.integers(1, most) for most in (2, 3, 7, 6))), st.tuples(*[st.booleans()] * 4))
def test_any_sizes_and_options(sizes, options):
    (batch, dim, length, width), (has_bias, has_states, packed, silu) = sizes, options
    torch.manual_seed(0)
    shapes = [(batch, dim, length), (dim, width), has_bias and (dim,), has_states and (batch, dim, width - 1)]
    operands = [torch.randn(shape, dtype=torch.double, requires_grad=True) if shape else None for shape in shapes]
    ids, activation = torch.randint(-1, 2, (batch, length)) if packed else None, "silu" if silu else None
    outputs = formulas.forward(*operands, ids, activation)
    seeds = [torch.randn_like(output) for output in outputs]
    wanted = torch.autograd.grad(outputs, [operand for operand in operands if operand is not None], seeds)
    assert_close(formulas.backward(*operands, ids, *seeds, activation), wanted, tolerance=1e-10)

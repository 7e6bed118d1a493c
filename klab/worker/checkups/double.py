"""The least kernel that shows Triton at work."""

import triton
import triton.language as tl


@triton.jit
def twice(x, y, N: tl.constexpr):  # type: ignore[no-untyped-def]
    index = tl.arange(0, N)
    tl.store(y + index, 2 * tl.load(x + index))

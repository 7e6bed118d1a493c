"""Makes Triton's interpreter lose the bits that a GPU loses, so that a CPU does not pass what a GPU would refuse."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest import mock

import numpy as np

_TF32_BITS = np.uint32(0xFFFFE000)


def tf32_as_on_gpu() -> AbstractContextManager[Any]:
    """Within the block, tl.dot keeps only the bits of float32 operands that TF32 has, unless told otherwise."""
    interpreter = sys.modules.get("triton.runtime.interpreter")
    if interpreter is None:
        return nullcontext()
    exact_dot = interpreter.InterpreterBuilder.create_dot

    def dot(builder: Any, a: Any, b: Any, total: Any, precision: Any, *more: Any) -> Any:
        if precision.name == "TF32" and a.data.dtype == b.data.dtype == np.float32:
            a, b = (type(x)((x.data.view(np.uint32) & _TF32_BITS).view(np.float32), x.dtype) for x in (a, b))
        return exact_dot(builder, a, b, total, precision, *more)

    return mock.patch.object(interpreter.InterpreterBuilder, "create_dot", dot)

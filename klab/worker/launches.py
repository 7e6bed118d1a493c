"""Notices the CUDA C++ and Triton kernels that a call launches."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from klab import cuda

_TRITON_FUNCTIONS = {"triton.runtime.jit": "JITFunction", "triton.runtime.interpreter": "InterpretedFunction"}


@contextmanager
def own_kernels() -> Iterator[list[str]]:
    """Yields a list that holds, once the block ends, the names of the hand-written kernels launched in it."""
    names: list[str] = []
    triton_was_loaded = "triton.runtime.interpreter" in sys.modules
    with cuda.observe() as launches, ExitStack() as patches:
        for module, function_type in _TRITON_FUNCTIONS.items():
            if module in sys.modules:
                patches.enter_context(_noting_runs(getattr(sys.modules[module], function_type), names))
        yield names
    if not triton_was_loaded and "triton.runtime.interpreter" in sys.modules and not names:
        names.append("a Triton kernel")  # defined during the call, too late to be watched
    names[:] = dict.fromkeys([*(launch.name for launch in launches), *names])


def _noting_runs(function_type: Any, names: list[str]) -> Any:
    run = function_type.run

    def noting(function: Any, *arguments: Any, **options: Any) -> Any:
        names.append(function.fn.__name__)
        return run(function, *arguments, **options)

    return mock.patch.object(function_type, "run", noting)

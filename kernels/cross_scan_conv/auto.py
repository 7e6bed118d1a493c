"""stencil, which picks its kernel by the size of a plane."""

from typing import Any


def route(case: Any) -> str:
    return "stencil"

"""stencil, which picks its kernel by the filter's length and the rows' alignment."""

from typing import Any


def route(case: Any) -> str:
    return "stencil"

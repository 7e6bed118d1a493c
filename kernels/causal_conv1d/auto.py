"""one_pass, which picks its kernel by the layout and the width."""

from typing import Any


def route(case: Any) -> str:
    return "one_pass"

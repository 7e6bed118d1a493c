"""klab new"""


def new() -> None:
    """Write a working starter for a kernel or a variant."""
    raise NotImplementedError

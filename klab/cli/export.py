"""klab export"""


def export() -> None:
    """Write a variant as one self-contained file."""
    raise NotImplementedError

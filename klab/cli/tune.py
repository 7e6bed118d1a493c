"""klab tune"""


def tune() -> None:
    """Search variants and knobs, and write this GPU's routes."""
    raise NotImplementedError

"""`klab profile`: where the time goes, and why."""

from klab.runner.lab import Lab


def profile(lab: Lab, variant: str) -> None:
    raise NotImplementedError

"""What a record says about where the time goes."""

from dataclasses import dataclass


@dataclass
class Profile:
    diagnosis: str = ""  # the bottleneck, in one sentence

"""Steps that several formats' specs take alike."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from klab import cuda
from klab.base.errors import is_out_of_memory, locate
from klab.worker.redirect import redirected
from klab.worker.tensors import copied, fingerprint

_DRAWS_ON_A_CPU = 2


def overwritten(reference: Callable[..., Any], inputs: Sequence[Any]) -> tuple[int, ...]:
    """The positions of the inputs that the reference writes to."""
    spare = copied(list(inputs))
    reference(*spare)
    return tuple(at for at, (a, b) in enumerate(zip(spare, inputs, strict=True)) if fingerprint(a) != fingerprint(b))


def first_flaw(trial: Callable[[int], str], draws: int, device: torch.device) -> str:
    """A harness's verdict from its draws, of which a CPU makes only the first."""
    for number in range(draws if device.type == "cuda" else min(draws, _DRAWS_ON_A_CPU)):
        try:
            with redirected(device):
                flaw = trial(number)
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, cuda.Unavailable):
                raise
            flaw = f"it raises {locate(error).splitlines()[0]}"
        if flaw:
            return f"in draw {number + 1} of {draws}, {flaw}"
    return ""

"""What the examples share: their flags, and running one step with torch and with klab."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from klab import ops

Step = Callable[[], Sequence[Tensor]]


def parse(description: str | None, **sizes: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    for name, default in {**sizes, "repeats": 5}.items():
        parser.add_argument(f"--{name}", type=_positive, default=default, help=" ")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", help="cpu or cuda[:N]")
    flags = parser.parse_args()
    try:
        torch.empty(1, device=flags.device)
    except (AssertionError, RuntimeError) as error:
        parser.error(f"cannot use the device {flags.device}: {error}")
    torch.manual_seed(0)
    return flags


def compare(flags: argparse.Namespace, route: ops.Route, with_torch: Step, with_klab: Step, tolerance: float) -> None:
    """Prints both times, or exits with status 1 if the results differ by more than `tolerance` in relative norm."""
    print(route)
    pairs = zip(with_klab(), with_torch(), strict=True)  # this also warms both up
    errors = [(ours.double() - theirs).norm() / theirs.double().norm() for ours, theirs in pairs]
    error = torch.stack(errors).max().item()  # a NaN survives this
    if not error <= tolerance:
        sys.exit(f"The results differ by {error:.1e}, and at most {tolerance:.0e} was expected.")
    rounds = [[_seconds(step, flags.device) for step in (with_torch, with_klab)] for _ in range(flags.repeats)]
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    times = f"{theirs * 1e3:.2f} ms with torch and {ours * 1e3:.2f} ms with klab"
    print(f"The results agree to {error:.1e}. A step takes {times}.")


def _seconds(step: Step, device: str) -> float:
    module = torch.get_device_module(device)
    module.synchronize(device)
    start = time.perf_counter()
    step()
    module.synchronize(device)
    return time.perf_counter() - start


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)

"""klab profile"""

from typing import Annotated

import typer

from klab.cli import options
from klab.cli.experiment import experiment
from klab.runner import profile as runner


def profile(
    ctx: typer.Context,
    kernel: options.Kernel,
    variant: Annotated[str, typer.Argument(help=options.VARIANT_HELP)] = "auto",
    device: options.Device = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT_S,
    full_size: options.FullSize = False,
    note: options.Note = "",
    no_log: options.NoLog = False,
    json: options.Json = False,
) -> None:
    """Why does it take that long?"""
    with experiment(ctx) as lab:
        runner.profile(lab, variant)

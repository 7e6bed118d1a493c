"""klab bench"""

import typer

from klab.cli import options
from klab.cli.experiment import chosen_variants, experiment
from klab.runner import bench as runner


def bench(
    ctx: typer.Context,
    kernel: options.Kernel,
    variants: options.Variants = None,
    every: options.All = False,
    cache: options.Cache = "cold",
    device: options.Device = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT_S,
    full_size: options.FullSize = False,
    note: options.Note = "",
    no_log: options.NoLog = False,
    json: options.Json = False,
) -> None:
    """How fast is it, against torch and the hardware's floor?"""
    with experiment(ctx) as lab:
        runner.bench(lab, chosen_variants(lab, variants, every), cache)

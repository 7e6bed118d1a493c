"""klab bench"""

from pathlib import Path
from typing import Annotated

import typer

from klab.cli import options
from klab.cli.experiment import chosen_variants, experiment
from klab.errors import UsageError
from klab.runner import bench as runner
from klab.runner.lab import Lab
from klab.views.spreadsheet import as_csv


def _writable(path: Path | None) -> Path | None:
    try:
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise UsageError(f"--csv needs a file in a folder that exists, not {str(path)!r}.")
    except OSError as error:
        raise UsageError(f"--csv cannot write {str(path)!r}: {error.strerror}.") from None
    return path


Compile = Annotated[bool, typer.Option("--compile", help="Also time torch.compile of the baseline.")]
Csv = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write a row for each variant and case.", callback=_writable)
]


def bench(
    ctx: typer.Context,
    kernel: options.Kernel,
    variants: options.Variants = None,
    every: options.All = False,
    compiled: Compile = False,
    csv: Csv = None,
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
        try:
            runner.bench(lab, chosen_variants(lab, variants, every), cache, compiled)
        finally:
            if csv and lab.record.results:
                _write_csv(lab, Path(csv))


def _write_csv(lab: Lab, path: Path) -> None:
    text = lab.workspace.without_machine_paths(as_csv(lab.record))
    try:
        path.write_text(text, encoding="utf-8", errors="replace", newline="")
    except OSError as error:
        lab.notice(f"{path} was not written: {error.strerror}.")

"""The Typer app."""

import json
import sys
from typing import Annotated

import typer

import klab
from klab.cli import ab, bench, doctor, export, listing, log, new, preset, profile, report, terminal, tune, verify
from klab.cli.kernel_command import KernelCommand
from klab.errors import KlabError

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
app.command("list")(listing.list_kernels)
app.command(cls=KernelCommand)(verify.verify)
app.command(cls=KernelCommand)(bench.bench)
app.command(cls=KernelCommand)(ab.ab)
app.command(cls=KernelCommand)(profile.profile)
app.command(cls=KernelCommand)(tune.tune)
app.command()(preset.preset)
app.add_typer(log.app, name="log")
app.command()(report.report)
app.command()(new.new)
app.command(cls=KernelCommand)(export.export)
app.command()(doctor.doctor)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"klab {klab.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A laboratory for GPU kernels: is it right, how fast is it, why, and did the change help?"""


def main() -> None:
    try:
        app(prog_name="klab")
    except KlabError as error:
        terminal.show_error(str(error))
        if "--json" in sys.argv:
            print(json.dumps({"error": str(error), "exit_status": error.exit_status}))
        sys.exit(error.exit_status)

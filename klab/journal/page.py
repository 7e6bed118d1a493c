"""One experiment in full, for its markdown file and for `klab log show`."""

import shlex
from contextlib import suppress
from dataclasses import replace

from klab.journal.summary import title
from klab.records import Record
from klab.views import view
from klab.views.blocks import Block, Heading, Line, Verbatim


def page(record: Record, folder: str) -> list[Block]:
    """`folder` is where the command ran, relative to the workspace."""
    facts = [record.started, f"commit {record.commit}" if record.commit else "", f"seed {record.seed}"]
    if record.machine:
        facts += [record.machine.name, *(f"{name} {version}" for name, version in record.machine.versions.items())]
    return [
        Heading(f"{record.kernel}: {title(record.command, record.variants)}", 1),
        *([Line(record.note)] if record.note else []),
        Verbatim(command_line(record.arguments, folder)),
        Line(" · ".join(filter(None, facts)), "quiet"),
        *_tables(record),
    ]


def changes(record: Record) -> list[Block]:
    return [Heading("Uncommitted changes"), Verbatim(record.diff.rstrip("\n"))] if record.diff else []


def command_line(arguments: list[str], folder: str) -> str:
    return ("" if folder == "." else f"cd {shlex.quote(folder)} && ") + shlex.join(["klab", *arguments])


def _tables(record: Record) -> list[Block]:
    """A record from another release, or an edited one, may not suit its command's view. Its times still show."""
    for command in (record.command, "bench"):
        with suppress(LookupError, ValueError, TypeError, ArithmeticError, AssertionError):
            return view(replace(record, command=command))
    return [Line("This release cannot draw these results. The JSON file has them.", "warning")]

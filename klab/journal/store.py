"""Writes one experiment: a markdown file for people and a JSON file for programs."""

import json
import re
import secrets
import shlex
from pathlib import Path

from klab.codec import encode
from klab.journal import markdown
from klab.records import Record
from klab.views import view
from klab.views.blocks import Block, Line, Verbatim
from klab.workspace import Workspace

_LONGEST_SLUG = 60


def write(record: Record, workspace: Workspace) -> None:
    """Sets `record.logged` to the markdown file's path in the workspace."""
    subject = "-vs-".join(record.variants) if record.command == "ab" else "-".join([record.command, *record.variants])
    folder = workspace.experiments / _slug(record.kernel)
    stem = f"{record.started[:10]}-{_slug(subject)}-{secrets.token_hex(4)}"
    folder.mkdir(parents=True, exist_ok=True)
    _write_whole(folder / f"{stem}.json", json.dumps(encode(record), ensure_ascii=False) + "\n")
    _write_whole(folder / f"{stem}.md", _page(record))
    record.logged = (folder / f"{stem}.md").relative_to(workspace.root).as_posix()


def _page(record: Record) -> str:
    facts = [record.started, f"commit {record.commit}" if record.commit else ""]
    if record.machine:
        facts += [record.machine.name, *(f"{name} {version}" for name, version in record.machine.versions.items())]
    blocks: list[Block] = [Line(record.note), Verbatim(shlex.join(["klab", *record.arguments])), *view(record)]
    title = f"# {markdown.escape(' '.join([record.command, record.kernel, *record.variants]))}\n\n"
    return title + markdown.render([*blocks, Line(" · ".join(filter(None, facts)))])


def _slug(text: str) -> str:
    return re.sub(r"\W+", "-", text).strip("-")[:_LONGEST_SLUG] or "unnamed"


def _write_whole(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.tmp")
    try:
        draft.write_text(text, encoding="utf-8", errors="replace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

"""How the log's files are named, written whole and read back."""

import contextlib
import hashlib
import json
import os
import re
import secrets
import shutil
from pathlib import Path
from typing import Any, TypeVar

from klab.codec import decode
from klab.errors import UsageError
from klab.records import FORMAT_VERSION
from klab.workspace import Workspace

T = TypeVar("T")

_LONGEST_SLUG_BYTES = 60
_SPREAD_LEVELS = 2


class Unreadable(UsageError):
    """Why a file of the log is skipped."""


def kernel_folder(workspace: Workspace, kernel: str) -> Path:
    """A name that is no plain file name gets a hash, so that two kernels never share a folder."""
    plain = slug(kernel)
    return workspace.experiments / (plain if plain == kernel else f"{plain}-{short_hash(kernel, 6)}")


def short_hash(text: str, digits: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:digits]


def kernel_folders(workspace: Workspace) -> list[Path]:
    return sorted(path for path in workspace.experiments.glob("[!.]*") if path.is_dir())


def new_stem(when: str, subject: str) -> str:
    """The random end, which is the entry's id, keeps names apart across branches and parallel runs."""
    return f"{when[:10]}-{slug(subject)}-{secrets.token_hex(4)}"


def id_of(stem: str) -> str:
    return stem[-8:] if re.search(r"-[0-9a-f]{8}$", stem) else stem


def slug(text: str) -> str:
    words = re.sub(r"\W+", "-", text).strip("-")
    return words.encode()[:_LONGEST_SLUG_BYTES].decode(errors="ignore").rstrip("-") or "unnamed"


def write_whole(path: Path, content: str | bytes) -> None:
    """Whenever the process dies, `path` has either its old content or the new."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as stream:
            stream.write(content.encode(errors="replace") if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_document(path: Path, document: dict[str, Any]) -> None:
    write_whole(path, _spread({"format": FORMAT_VERSION, **document}, 0) + "\n")


def _spread(value: Any, level: int) -> str:
    """JSON with one field a line and one result a line: short, and still readable in a diff."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if level and (level == _SPREAD_LEVELS or not any(isinstance(item, dict) for item in items)):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    lines = [_spread(item, level + 1) for item in items]
    if isinstance(value, dict):
        lines = [f"{json.dumps(key, ensure_ascii=False)}: {line}" for key, line in zip(value, lines, strict=True)]
    (opening, closing), indent = "{}" if isinstance(value, dict) else "[]", "  " * level
    return f"{opening}\n" + ",\n".join(f"{indent}  {line}" for line in lines) + f"\n{indent}{closing}"


def read_document(path: Path, kind: type[T]) -> T:
    try:
        content = path.read_bytes()
        document = json.loads(content)  # from bytes, it also takes a byte-order mark and UTF-16
    except OSError as error:
        raise Unreadable(error.strerror) from None
    except (ValueError, RecursionError) as error:
        raise Unreadable("it holds a merge conflict" if b"\n=======" in content else f"not JSON: {error}") from None
    version = document.get("format") if isinstance(document, dict) else None
    if not isinstance(version, int):
        raise Unreadable("it has no format number, so it is not one of klab's")
    if version > FORMAT_VERSION:
        raise Unreadable(f"it has format {version} and this klab reads up to {FORMAT_VERSION}; upgrade klab")
    try:
        return decode(kind, document, strict=True)
    except (TypeError, ValueError, OverflowError) as error:
        raise Unreadable(f"damaged: {str(error).replace('.__init__()', '')}") from None

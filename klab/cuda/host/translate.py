"""Rewrites the parts of preprocessed CUDA that no macro can turn into C++. Line numbers are kept."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import Unavailable

PACKAGE_DIR = Path(__file__).resolve().parent.parent

_LINE_MARKER = re.compile(r'^# (\d+) "(.*)"[ \d]*$', re.MULTILINE)
_NOT_CODE = re.compile(r"""^[ \t]*#.*$|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'""", re.MULTILINE)
_UNROLL = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+unroll\b.*$", re.MULTILINE)
_STORAGE = re.compile(r"\b(?:__shared__|static|extern)\b")
_GROUP = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}")

_Edit = tuple[int, int, str]  # start, end, replacement


@dataclass(frozen=True)
class Translation:
    text: str
    has_volatile: bool


def translate(text: str, name: str) -> Translation:
    """`text` with the entry points that the runtime needs to run the kernel `name`."""
    text = _UNROLL.sub("", text)
    code = _kernel_code(text)
    if assembly := re.search(r"\b(?:asm|__asm|__asm__)\b", code):
        raise Unavailable(
            f"needs a GPU: {_place(text, assembly.start())} has inline PTX, which the CPU back end cannot run; "
            "use the wrappers in <klab/...>, or give it a twin under #ifdef KLAB_HOST"
        )
    edits = [edit for found in re.finditer(r"\b__shared__\b", code) for edit in _shared(code, found.start())]
    attributes = {"__cluster_dims__": "1", "__launch_bounds__": "1024"}
    for found in re.finditer(r"\b(__cluster_dims__|__launch_bounds__)\s*\(", code):
        end = _find_outside_brackets(code, found.end(), ")")
        edits.append((found.start(), end + 1, _keep_lines(text[found.start() : end + 1])))
        rest_of_declaration = code[end + 1 : _find_outside_brackets(code, end + 1, "{;")]
        if re.search(rf"\b{name}\s*\(", rest_of_declaration):
            attributes[found[1]] = code[found.end() : end]
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    text += (
        f'extern "C" decltype({name}) {name};\n'
        f"const klab::host::Attributes klab::host::attributes = {{dim3({attributes['__cluster_dims__']}), "
        f"klab::host::first_of({attributes['__launch_bounds__']})}};\n"
        f"void klab::host::run_thread(const Bits* slots) {{ klab::host::call(::{name}, slots); }}\n"
    )
    return Translation(text, has_volatile=re.search(r"\bvolatile\b", code) is not None)


def is_own_header(path: str) -> bool:
    return Path(path).is_relative_to(PACKAGE_DIR)


def _kernel_code(text: str) -> str:
    """`text` at the same length, with literals, directives and klab's own headers blanked out."""
    markers = list(_LINE_MARKER.finditer(text))
    own = {path: is_own_header(path) for path in {marker[2] for marker in markers}}
    pieces = [" " * markers[0].start()]
    for marker, end in zip(markers, [*(later.start() for later in markers[1:]), len(text)], strict=True):
        piece = text[marker.start() : end]
        if own[marker[2]]:
            pieces.append(";".rjust(len(piece)))  # what follows a header starts a new declaration
        else:
            pieces.append(_NOT_CODE.sub(lambda found: " " * len(found[0]), piece))
    return "".join(pieces)


def _shared(code: str, keyword: int) -> list[_Edit]:
    """Moves a declaration into a struct, to learn its types, and binds its names to the runtime's arena."""
    start = max(code.rfind(delimiter, 0, keyword) for delimiter in ";{}") + 1
    start += len(code[start:keyword]) - len(code[start:keyword].lstrip())
    end = _find_outside_brackets(code, keyword, ";")
    holder = f"klab_shared_{keyword}"
    storage = list(_STORAGE.finditer(code, start, end))
    edits = [(found.start(), found.end(), "") for found in storage]
    bindings = []
    for name in _declared_names(code[start:end]):
        member = f"{holder}::{name}"
        if any(found[0] == "extern" for found in storage):
            unsized = re.compile(rf"\b{name}\s*\[(\s*)\]").search(code, start, end)
            edits += [(unsized.start(1), unsized.start(1), "1")] if unsized else []
            bindings.append(f"static auto* const {name} = klab::host::dynamic_shared_of((decltype({member})*)0);")
        else:
            bindings.append(f"static auto& {name} = klab::host::static_shared<decltype({member})>(alignof({holder}));")
    return [*edits, (start, start, f"struct {holder} {{ "), (end, end + 1, "; }; " + " ".join(bindings))]


def _declared_names(declaration: str) -> list[str]:
    for group in (_GROUP, re.compile(r"<[^<>]*>|\b__attribute__\b|\balignas\b")):
        while group.search(declaration):
            declaration = group.sub(" ", declaration)
    return [name for part in declaration.split(",") for name in re.findall(r"\w+", part)[-1:]]


def _find_outside_brackets(code: str, start: int, wanted: str) -> int:
    depth = 0
    for position in range(start, len(code)):
        character = code[position]
        if depth == 0 and character in wanted:
            return position
        depth += (character in "([{") - (character in ")]}")
    return len(code) - 1  # unbalanced: the compiler will say where


def _keep_lines(removed: str) -> str:
    return "\n".join(line if line.startswith("#") else "" for line in removed.split("\n"))


def _place(text: str, position: int) -> str:
    marker = list(_LINE_MARKER.finditer(text, 0, position))[-1]
    line = int(marker[1]) + text.count("\n", marker.end(), position) - 1
    return f"{Path(marker[2]).name}:{line}"

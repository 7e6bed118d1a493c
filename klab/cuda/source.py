"""A kernel's source as both compilers need it: its text, headers, defines and declared architecture."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .errors import CompileError, Unavailable

Defines = Mapping[str, int | str | bool]

INCLUDE_DIR = Path(__file__).resolve().parent / "include"
# The file name under which compilers report errors in the lines that klab appends to a source.
EPILOGUE = "klab-epilogue"

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:["<]([^">\n]+)[">]|(\w+))', re.MULTILINE)
_ARCH = re.compile(r"^[ \t]*//[ \t]*klab:[ \t]*arch\b(.*)$", re.MULTILINE)
_ARCH_RULE = re.compile(r"\s*(?:>=\s*(?P<least>\d+)|==\s*(?P<exact>\d+)(?P<suffix>a?))\s*")


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    macros: dict[str, str]
    # The kernel's file, then every project header that it may include, whatever the #if around it.
    files: dict[Path, str]

    @classmethod
    def read(cls, path: Path, name: str, defines: Defines) -> "Source":
        path = Path(path).resolve()
        if not name.isidentifier():
            raise CompileError(path, 0, f"{name!r} is not a kernel name")
        macros = {key: _macro_text(key, value) for key, value in sorted(defines.items())}
        files: dict[Path, str] = {}
        for root in (path, INCLUDE_DIR / "klab" / "signature.cuh"):
            _collect(root, macros, files)
        return cls(path, name, macros, files)

    @property
    def text(self) -> str:
        """The defines, the kernel's file, and the probe that records its parameter types."""
        # As -D options, names such as T would also rewrite the compiler's built-in header.
        defines = "".join(f"#define {key} {value}\n" for key, value in self.macros.items())
        return (
            f"{defines}#line 1 {json.dumps(str(self.path), ensure_ascii=False)}\n"
            f'{self.files[self.path]}\n#line 1 "{EPILOGUE}"\n#include <klab/signature.cuh>\n'
            f'extern "C" {{ KLAB_EXPORT auto klab_signature = klab::signature::of((decltype({self.name})*)0); }}\n'
        )

    def target(self, arch: int) -> str:
        """The architecture to compile for, such as "90" or "90a", if the source runs on `arch`."""
        suffix = ""
        text = self.files[self.path]
        for declaration in _ARCH.finditer(text):
            rule = _ARCH_RULE.fullmatch(declaration[1])
            if rule is None:
                line = text.count("\n", 0, declaration.start()) + 1
                raise CompileError(self.path, line, "expected `klab: arch >= 90` or `klab: arch == 90a`")
            if rule["least"] and arch < int(rule["least"]):
                raise Unavailable(f"{self.path.name} needs a GPU of sm_{rule['least']} or later, not sm_{arch}")
            if rule["exact"] and arch != int(rule["exact"]):
                raise Unavailable(f"{self.path.name} needs a GPU of exactly sm_{rule['exact']}, not sm_{arch}")
            suffix = suffix or rule["suffix"] or ""
        return f"{arch}{suffix}"

    def error(self, log: str) -> CompileError:
        error = CompileError.from_log(self.path, log)
        return self.missing_kernel(log) if error.file.name == EPILOGUE else error

    def missing_kernel(self, log: str) -> CompileError:
        return CompileError(self.path, 0, f'found no `extern "C" __global__ void {self.name}(...)`', log)


def _macro_text(key: str, value: object) -> str:
    if not isinstance(value, int | str):
        raise TypeError(f"the define {key} must be an int, str or bool, not {type(value).__name__}")
    return value if isinstance(value, str) else str(int(value))


def _collect(path: Path, macros: dict[str, str], files: dict[Path, str]) -> None:
    if path in files:
        return
    try:
        files[path] = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise CompileError(path, 0, f"cannot read the file: {error.strerror}") from None
    for literal, macro in _INCLUDE.findall(files[path]):
        included = literal or macros.get(macro, "").strip('"<>')
        for folder in (path.parent, INCLUDE_DIR):
            if (folder / included).is_file():
                _collect((folder / included).resolve(), macros, files)

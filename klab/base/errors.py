"""Errors that end a command with one message and an exit status, never a traceback."""

import re
import sys
import sysconfig
import traceback
from functools import cache
from pathlib import Path

INTERRUPTED = 130  # the exit status after Ctrl-C
# Only torch's allocator has a type for it. The driver and cuBLAS raise a plain RuntimeError.
OUT_OF_MEMORY = re.compile("MemoryError|out of memory|OUT_OF_MEMORY|ALLOC_FAILED|can't allocate memory")

_PACKAGE = Path(__file__).resolve().parents[1]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


class KlabError(Exception):
    exit_status = 1


class UsageError(KlabError):
    """Bad usage or a bad file."""

    exit_status = 2


class BeyondReference(UsageError):
    """A problem's own code refuses inputs that klab chose, so nothing can be judged on them."""


class MissingError(KlabError):
    """This machine lacks what was asked for."""

    exit_status = 3


class NotPassed(KlabError, AssertionError):
    """What `assert_passed` raises, so that a test runner counts a failure and not an error."""


@cache
def is_kernel_code(filename: str) -> bool:
    """Whether a stack frame belongs to a kernel's author, rather than to klab or a library."""
    if filename.startswith("<"):
        return False
    path = Path(filename).resolve()
    if path.is_relative_to(_PACKAGE):
        return path.is_relative_to(_PACKAGE / "kernels")
    return _LIBRARY_FOLDERS.isdisjoint(path.parts) and not _is_standard_library(filename)


def _is_standard_library(filename: str) -> bool:
    path = Path(filename).resolve()
    return path.is_relative_to(_STANDARD_LIBRARY) and _LIBRARY_FOLDERS.isdisjoint(path.parts)


def is_called_by_kernel_code() -> bool:
    """Whether the caller's caller is a kernel's author, directly or through the standard library."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(2)))
    return is_kernel_code(next((file for file in files if not _is_standard_library(file)), "<none>"))


def missing_package(error: BaseException) -> str | None:
    """The package whose absence raised `error`. A kernel's own helper, relative or named `_x`, is no package."""
    name = error.name if isinstance(error, ModuleNotFoundError) else None
    return name.partition(".")[0] if name and not name.startswith(("_", "klab")) else None


def is_out_of_memory(error: BaseException) -> bool:
    return bool(OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}"))


def locate(error: BaseException) -> str:
    """`file:line: cause`, at the innermost line that the kernel's author wrote."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno or 1}: {type(error).__name__}: {error.msg}"
    cause = f"{type(error).__name__}: {error}".strip().removesuffix(":")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_kernel_code(frame.filename)]
    return f"{frames[-1].filename}:{frames[-1].lineno}: {cause}" if frames else cause


def describe(error: BaseException) -> str:
    """An error as a user should see it. klab's own errors, and those of klab.cuda, already say where they are."""
    is_ours = type(error).__module__.startswith("klab.")
    return "\n".join([str(error) if is_ours else locate(error), *getattr(error, "__notes__", [])])

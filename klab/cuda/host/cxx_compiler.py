"""Compiles a .cu file into a library for the CPU back end, with g++ or clang++."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..cache import cached, digest
from ..errors import Unavailable
from ..source import INCLUDE_DIR, Source
from .translate import translate

_HOST_DIR = Path(__file__).resolve().parent
_INSTALL_HINT = "install g++ 11 or clang++ 14 or later, or name one in CXX"
# Kernels pun types, overflow ints and fuse multiply-adds as a GPU lets them.
_COMMON = (
    "-std=c++20 -w -fPIC -fvisibility=hidden -fno-exceptions -fno-rtti -fno-threadsafe-statics "
    "-fno-stack-protector -U_FORTIFY_SOURCE -fno-strict-aliasing -fwrapv -fno-math-errno -ffp-contract=fast"
)
# Faults are traced to source lines by return address, so calls must keep their places.
_KERNEL = "-O2 -g1 -gdwarf-4 -fno-optimize-sibling-calls -fstack-clash-protection -fsanitize=alignment"
_KERNEL_BY_FAMILY = {
    "gcc": "-fno-crossjumping -fno-tree-tail-merge -fno-ipa-icf",
    "clang": "-Wno-c++11-narrowing -mllvm -enable-tail-merge=0 -mllvm -simplifycfg-sink-common=0",
}
_ACCESS_HOOKS_BY_FAMILY = {
    "gcc": "-fsanitize=thread --param=tsan-distinguish-volatile=1 --param=tsan-instrument-func-entry-exit=0",
    "clang": "-fsanitize=thread -mllvm -tsan-distinguish-volatile -mllvm -tsan-instrument-read-before-write",
}
_GPU_ONLY_HEADER = re.compile(
    r"error: '?((?:cuda|cub/|cute/|cutlass/|cooperative_groups/|mma\.h|math_constants\.h)[\w./]*)'?"
    r"(?:: No such file| file not found)"
)


@dataclass(frozen=True)
class _Compiler:
    program: str
    version: str
    family: str
    flags: tuple[str, ...]


def build_library(source: Source, arch: int, *, checked: bool) -> Path:
    """The kernel linked with the runtime, from the cache where possible."""
    source.target(arch)
    compiler = _find_compiler(os.environ.get("CXX"), os.environ.get("PATH"))
    key = (compiler, _back_end_digest(), source.text, source.files, arch, checked)
    return cached(source.name, ".so", key, lambda: _compile(compiler, source, arch, checked)).path


def _compile(compiler: _Compiler, source: Source, arch: int, checked: bool) -> tuple[bytes, str]:
    mode = "#define KLAB_CHECKED 1" if checked else ""
    unit = f"#define __CUDA_ARCH__ {10 * arch}\n{mode}\n#include <prelude.h>\n{source.text}"
    search = ["-nostdinc", f"-iquote{source.path.parent}", f"-I{_HOST_DIR / 'include'}", f"-I{INCLUDE_DIR}"]
    with tempfile.TemporaryDirectory(prefix="klab-") as name:
        folder = Path(name)

        def run(*options: str) -> str:
            done = _run(compiler, folder, *options)
            if done.returncode and (header := _GPU_ONLY_HEADER.search(done.stderr)):
                raise Unavailable(f"needs a GPU: {source.path.name} includes {header[1]}, which has no CPU twin")
            if done.returncode:
                raise source.error(done.stderr)
            return done.stdout

        (folder / "klab-unit.cpp").write_text(unit, encoding="utf-8")
        translation = translate(run("-E", *search, "klab-unit.cpp"), source.name)
        (folder / "kernel.ii").write_text(translation.text, encoding="utf-8")
        options = f"{_KERNEL} {_KERNEL_BY_FAMILY[compiler.family]}"
        # Without the hooks, a loop that spins on a volatile would never let another fiber run.
        if checked or translation.has_volatile:
            options += f" {_ACCESS_HOOKS_BY_FAMILY[compiler.family]}"
        run(*options.split(), "-c", "kernel.ii", "-o", "kernel.o")
        libraries = ["-nodefaultlibs", "-lm", "-lpthread", "-lc", "-lgcc"]
        run("-shared", "-Wl,-z,defs", "kernel.o", str(_runtime_object(compiler)), *libraries, "-o", "kernel.so")
        return (folder / "kernel.so").read_bytes(), ""


def _runtime_object(compiler: _Compiler) -> Path:
    def compile_runtime() -> tuple[bytes, str]:
        with tempfile.TemporaryDirectory(prefix="klab-") as name:
            main = _HOST_DIR / "runtime" / "launch.cpp"
            done = _run(compiler, Path(name), "-O3", "-c", str(main), "-o", "runtime.o")
            if done.returncode:
                reason = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr)
                raise Unavailable(f"{compiler.program} cannot build the CPU back end ({reason}); {_INSTALL_HINT}")
            return (Path(name) / "runtime.o").read_bytes(), ""

    return cached("runtime", ".o", (compiler, _back_end_digest()), compile_runtime).path


def _run(compiler: _Compiler, folder: Path, *options: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [compiler.program, *compiler.flags, *options],
        cwd=folder,
        env={**os.environ, "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )


@cache
def _find_compiler(chosen: str | None, search_path: str | None) -> _Compiler:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise Unavailable("the CPU back end needs Linux on x86-64 or AArch64; use WSL or a container")
    candidates = [chosen] if chosen else ["g++", "clang++", "c++"]
    program = next(filter(None, (shutil.which(name, path=search_path) for name in candidates)), None)
    if program is None:
        raise Unavailable(f"the CPU back end found no C++ compiler ({', '.join(candidates)}); {_INSTALL_HINT}")
    version = subprocess.run([program, "--version"], capture_output=True, text=True, errors="replace").stdout
    family = "clang" if "clang" in version else "gcc"
    return _Compiler(str(Path(program).absolute()), version, family, (*_COMMON.split(), *_machine_flags()))


def _machine_flags() -> list[str]:
    if platform.machine() != "x86_64":
        return ["-fsigned-char"]
    try:
        features = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return []
    return [f"-m{feature}" for feature in ("avx2", "fma", "f16c", "bmi2") if feature in features]


@cache
def _back_end_digest() -> str:
    files = sorted(path for pattern in ("*.py", "*/*.h", "*/*.cpp") for path in _HOST_DIR.glob(pattern))
    return digest(os.fsencode(_HOST_DIR) + b"".join(path.read_bytes() for path in files))

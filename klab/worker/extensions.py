"""Gives each variant its own folder for `torch.utils.cpp_extension` builds.

Torch keys a build on the extension's name alone, so two variants that use one name would load each other's code.
"""

import contextlib
import fcntl
import hashlib
import os
import sys
from functools import cache
from pathlib import Path

from klab import cuda
from klab.catalog.variants import VariantRef


def isolate(ref: VariantRef) -> None:
    place = ref.label if "@" in ref.label else ref.file or ref.source.folders
    key = hashlib.sha256(repr((ref.name, place, ref.environment, sys.prefix)).encode(errors="replace")).hexdigest()
    os.environ["TORCH_EXTENSIONS_DIR"] = str(_root() / key[:16])


@cache
def _root() -> Path:
    # Torch looks for ninja on the PATH, and the environment that holds it need not be activated.
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    root = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or cuda.cache_dir() / "extensions")
    with contextlib.suppress(OSError):
        root.mkdir(parents=True, exist_ok=True)
        in_use = os.open(root / "in-use", os.O_RDWR | os.O_CREAT)  # stays open for as long as the worker lives
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # No other worker is alive, so these are from builds that were killed. Torch would wait on them for ever.
            for lock in root.glob(f"{'[0-9a-f]' * 16}/*/lock"):
                lock.unlink()
        fcntl.flock(in_use, fcntl.LOCK_SH)
    return root

"""Finds the programs that NVIDIA ships with the CUDA toolkit."""

import os
import re
import shutil
import sys
from pathlib import Path

_FOLDERS_OF_A_TOOLKIT = ("bin", "compute-sanitizer", "nsight-compute*")
_USUAL_FOLDERS = {
    "/usr/local": ("cuda/bin", "cuda-*/bin", "cuda*/nsight-compute*", "NVIDIA-Nsight-Compute*"),
    "/opt": ("cuda/bin", "cuda/nsight_compute", "nvidia/nsight-compute/*"),
}


def find_tool(name: str) -> str | None:
    """On PATH, else in the toolkit that CUDA_HOME names, else the newest in the usual folders."""
    toolkits = filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), sys.prefix))
    roots = {**dict.fromkeys(toolkits, _FOLDERS_OF_A_TOOLKIT), **_USUAL_FOLDERS}
    folders = [
        str(folder)
        for root, patterns in roots.items()
        for pattern in patterns
        for folder in sorted(Path(root).glob(pattern), key=_version, reverse=True)
    ]
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(folders))


def _version(folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(folder))]

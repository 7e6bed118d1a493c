"""Makes .venv and installs klab in it, with the torch and CUDA packages that suit this machine."""

import re
import shutil
import site
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = str(VENV / "bin" / "python")
TORCH = "torch>=2.11"
CPU_TORCH = "torch==2.13.0+cpu"


def output(*command: str) -> str | None:
    if shutil.which(command[0]) is None:
        return None
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout if done.returncode == 0 else None


def install(*arguments: str) -> bool:
    print("installing", *arguments, flush=True)
    return (
        subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *arguments], cwd=ROOT, check=False).returncode == 0
    )


def torch_cuda(python: str) -> int | None:
    """The CUDA major version of a new enough torch: 0 for a CPU build, None if there is no such torch."""
    said = output(python, "-c", "import torch; assert torch.__version__ >= '2.11'; print(torch.version.cuda or 0)")
    return None if said is None else int(said.split()[-1].partition(".")[0])


def driver_cuda() -> int | None:
    found = re.search(r"CUDA Version: *(\d+)", output("nvidia-smi") or "")
    return int(found[1]) if found else None


def make_environment() -> None:
    """A torch that this Python already has stays in use: its packages come after the environment's own."""
    subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
    if torch_cuda(sys.executable) is not None:
        theirs = output(sys.executable, "-c", "import torch, pathlib; print(pathlib.Path(torch.__file__).parents[1])")
        ours = output(PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))")
        assert theirs and ours
        # NVIDIA's packages look for their libraries under site's prefixes, and not on sys.path.
        lines = [*site.getsitepackages(), theirs.splitlines()[-1], f"import site; site.PREFIXES += {site.PREFIXES!r}"]
        Path(ours.strip(), "existing-torch.pth").write_text("\n".join(lines) + "\n")


def install_torch(driver: int | None) -> None:
    if sys.platform != "linux" or (driver or 0) >= 13:
        installed = False  # the ordinary package is the right one
    elif driver is None and output(PYTHON, "-m", "pip", "install", "--dry-run", "--no-deps", CPU_TORCH):
        installed = install(CPU_TORCH)
    else:
        # uv knows where the CPU and CUDA 12 builds of torch are published.
        backend = "cpu" if driver is None else "cu128"
        with_uv = [PYTHON, "-m", "uv", "pip", "install", "--python", PYTHON, "--torch-backend", backend, TORCH]
        installed = install("uv") and subprocess.run(with_uv, check=False).returncode == 0
    if not (installed or install(TORCH)):
        sys.exit("Could not install torch.")


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036  (this runs before anything has checked)
        sys.exit("klab needs Python 3.11 or later. Name one: make PYTHON=python3.12")
    if not Path(PYTHON).exists():
        make_environment()
    driver = driver_cuda()
    if torch_cuda(PYTHON) is None:
        install_torch(driver)
    # Without a GPU the CUDA packages are still wanted: NVRTC compiles for any card.
    cuda = min(torch_cuda(PYTHON) or driver or 13, 13)
    extras = f"dev,cu{cuda}" if sys.platform == "linux" else "dev"
    if not install("--editable", f".[{extras}]"):
        sys.exit("Could not install klab's dependencies.")


if __name__ == "__main__":
    main()

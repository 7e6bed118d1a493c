import os
import shutil
import subprocess
from functools import cache

import pytest
from support import Bench

# The suite runs one process a core; more threads than that only make them wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@cache
def has_gpu():
    return (
        shutil.which("nvidia-smi") is not None
        and subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test on the CPU back end, and again on the GPU under `make test-gpu`."""
    return request.param


@pytest.fixture
def lab(tmp_path):
    (tmp_path / "experiments").mkdir()
    return Bench(tmp_path)


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    """One workspace for a whole test file: starting klab costs seconds, and a further variant almost nothing."""
    root = tmp_path_factory.mktemp("workspace")
    (root / "experiments").mkdir()
    return Bench(root)

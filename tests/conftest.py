import os
import shutil
import subprocess
from functools import cache

import pytest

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

"""The launcher of an exported file: against a pretended driver anywhere, and in a CUDA graph on a GPU."""

import json
import runpy
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from export_support import bundled

HERE = Path(__file__).parent
SOURCE = """
    extern "C" __global__ void fill(float* x, const int* absent, long long large, float value, int negative) {
      if (!absent && large == -(1LL << 52) + 5 && negative == -3 && threadIdx.x < 4) x[threadIdx.x] = value;
    }
"""
VARIANT = """
    from pathlib import Path
    from klab import cuda

    FILL = cuda.kernel(Path(__file__).with_suffix(".cu"), "fill")

    def run(x, cooperative):
        FILL((2, 3), 32, x, None, -(1 << 52) + 5, 1.5, -3, shared=60_000, cooperative=cooperative)
        return x
"""


def written(lab, launch):
    lab.kernel(fill=VARIANT)
    lab.write("kernels/double/fill.cu", SOURCE)
    return str(lab.write(f"{launch}_launch.py", bundled(lab, "fill", launch=launch)))


def test_the_driver_gets_the_exact_bytes_on_the_promised_stream(lab):
    pytest.importorskip("cuda.bindings")
    if shutil.which("cc") is None or shutil.which("nvidia-smi"):
        pytest.skip("needs a C compiler, and no real driver in the way")
    library = lab.root / "libcuda.so.1"
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, HERE / "pretend_driver.c"]
    subprocess.run(build, check=True)
    streams = {Path(written(lab, launch)).name: on for launch, on in {"current": 77, "default": 0, "torch": 77}.items()}
    command = [sys.executable, HERE / "launch_on_pretend_driver.py", library, *streams]
    done = subprocess.run(command, cwd=lab.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    # As a double, the first of these is a signalling NaN.
    scalars = list(struct.unpack("<3Q", struct.pack("<qf4xi4x", -(1 << 52) + 5, 1.5, -3)))
    for file, stream in streams.items():
        seen, head = json.loads(done.stdout)[file], [3, 2, 3, 1, 32, 1, 1, 60_000, stream]
        assert seen["first"] == [*head, 0, seen["x"], 0, *scalars]
        assert seen["again"] == [*head, 0, seen["y"], 0, *scalars]
        assert seen["limit"] == 100_000 - 64
        assert "parameter 1 (float*) takes a torch.float32 tensor" in seen["doubles"]
        if "torch" in file:
            assert "no cooperative launch" in seen["cooperative"]
        else:
            assert seen["cooperative"] == [*head, 1, seen["x"], 0, *scalars]
            assert "CUDA_ERROR_INVALID_VALUE" in seen["refused"]


@pytest.mark.gpu
@pytest.mark.parametrize("launch", ["current", "default", "torch"])
def test_it_launches_and_a_graph_captures_it_where_promised(lab, launch):
    import torch

    custom_kernel, x = runpy.run_path(written(lab, launch))["custom_kernel"], torch.zeros(4, device="cuda")
    assert custom_kernel((x, False)).tolist() == [1.5] * 4
    if launch != "default":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            custom_kernel((x, False))
        x.zero_()
        graph.replay()
        assert x.tolist() == [1.5] * 4

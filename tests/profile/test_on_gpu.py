"""The real torch.profiler and the real ncu."""

import pytest
from support import DOUBLE_SPEC

from klab.profiling.tools import find_tool

SOURCE = """
    extern "C" __global__ void conflicted(const float* x, float* y) {
        __shared__ float column[256 * 32];
        int i = blockIdx.x * 256 + threadIdx.x;
        column[threadIdx.x * 32] = x[i];
        __syncthreads();
        y[i] = ((volatile float*)column)[threadIdx.x * 32];
    }
"""
CHAIN = """
    from pathlib import Path
    import torch, triton, triton.language as tl
    from klab import cuda

    @triton.jit
    def twice(x, y, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + i, 2 * tl.load(x + i))

    def run(x):
        y, z = torch.empty_like(x), torch.empty_like(x)
        cuda.kernel(Path(__file__).with_name("conflicted.cu"), "conflicted")(len(x) // 256, 256, x, y)
        twice[(len(x) // 1024,)](y, z, 1024)
        return z.mul_(1)
"""


@pytest.mark.gpu
def test_cuda_triton_and_library_launches_are_traced_and_measured(lab):
    lab.kernel(spec=DOUBLE_SPEC, chain=CHAIN)
    lab.write("kernels/double/conflicted.cu", SOURCE)
    record = lab.run("profile", "double", "chain", "--n", 1 << 25, "--device", "cuda", "--json").json
    profile = record["results"][0]["profile"]
    launches = profile["launches"]
    assert [launch["place"] for launch in launches] == ["chain.py:12", "chain.py:13", "chain.py:14"], record["notices"]
    assert [launch["name"] for launch in launches[:2]] == ["conflicted", "twice"]
    assert [launch["resources"]["spill_bytes"] for launch in launches] == [0, 0, None]
    if find_tool("ncu") is None or any("administrators" in notice for notice in record["notices"]):
        pytest.skip("needs ncu and its permission")

    measured = sorted(profile["counters"], key=lambda counters: counters["number"])
    assert [counters["number"] for counters in measured] == [1, 2, 3], record["notices"]
    conflicted, twice, _ = measured
    assert conflicted["shared_excess"] > 0.9
    assert conflicted["hot_lines"][0]["place"].startswith("conflicted.cu:")
    assert any("tl." in line["text"] for line in twice["hot_lines"])
    for launch, counters in zip(launches, measured, strict=True):
        for figure in ("registers", "shared_bytes", "blocks_per_sm"):
            assert launch["resources"][figure] == counters["resources"][figure]

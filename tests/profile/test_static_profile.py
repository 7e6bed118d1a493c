"""`klab profile` without a GPU."""

import pytest
from support import DOUBLE_SPEC

SPEC = (
    DOUBLE_SPEC
    + """
    def cpu_sized(case):
        return Case(min(case.n, 256), case.case)
"""
)
SOURCE = """
    extern "C" __global__ void __launch_bounds__(1024, 2) twice(const float* x, float* y, long long n) {
        __shared__ float staged[1024];
        long long i = blockIdx.x * 256LL + threadIdx.x;
        staged[threadIdx.x] = i < n ? x[i] : 0;
        __syncthreads();
        float sum = 0;
    #if SPILL
        float kept[48];
        #pragma unroll
        for (int k = 0; k < 48; ++k) kept[k] = ((volatile float*)staged)[k];
        __syncthreads();
        #pragma unroll
        for (int k = 47; k >= 0; --k) sum += kept[k] - ((volatile float*)staged)[k];
    #endif
        if (i < n) y[i] = 2 * staged[threadIdx.x] + sum;
    }
"""
IN_CUDA = """
    from pathlib import Path
    import torch
    from klab import cuda

    def run(x, *, spill=False, shared=0, file="twice.cu", peek=False):
        y = torch.empty_like(x)
        if peek:
            x[0].item()
        twice = cuda.kernel(Path(__file__).with_name(file), "twice", SPILL=spill)
        twice(-(-len(x) // 256), 256, x, y, len(x), shared=shared if x.is_meta else 0)
        return y
"""
IN_TRITON = """
    import torch, triton, triton.language as tl

    @triton.jit
    def twice(x, y, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + i, 2 * tl.load(x + i, i < n), i < n)

    tuned = triton.autotune([triton.Config({"BLOCK": 512}, 8), triton.Config({"BLOCK": 64})], key=["n"])(twice)

    def run(x):
        y, x = torch.empty_like(x), x.clone()
        grid = lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)
        tuned[grid](x, y, len(x)) if x.is_meta else twice[grid](x, y, len(x), 512)
        return y
"""
HUGE = 2**30  # 4 GiB a tensor


@pytest.fixture(scope="module")
def klab_profile(shared_lab):
    shared_lab.kernel(spec=SPEC, in_cuda=IN_CUDA, in_triton=IN_TRITON, wrong="def run(x): return 3 * x")
    shared_lab.write("kernels/double/twice.cu", SOURCE)
    shared_lab.write("kernels/double/newer.cu", '// klab: arch >= 100\n#include "twice.cu"\n')
    return lambda *words, **options: shared_lab.run("profile", "double", *words, "--no-log", **options)


def test_cuda_and_triton_are_described_at_the_real_size(klab_profile):
    arguments = ["in_cuda:shared=60000", "--against", "in_triton", "--n", HUGE, "--gpu", "a100", "--json"]
    in_cuda, in_triton = klab_profile(*arguments).json["results"]
    assert in_cuda["timing"] is None
    assert in_cuda["floor"]["memory_s"] == pytest.approx(8 * HUGE / 2039e9)
    assert not in_cuda["floor"]["measured"]
    (launch,) = in_cuda["profile"]["launches"]
    assert launch["grid"] == [HUGE // 256, 1, 1]
    used = launch["resources"]
    assert (used["shared_bytes"], used["blocks_per_sm"], used["limiter"]) == (64096, 2, "shared memory")
    assert used["waves"] == pytest.approx(HUGE / 256 / 2 / 108)
    assert "25% occupancy, limited by shared memory; nothing spills" in in_cuda["profile"]["diagnosis"]
    (launch,) = in_triton["profile"]["launches"]
    assert (launch["name"], launch["grid"], launch["block"]) == ("twice", [HUGE // 512, 1, 1], [256, 1, 1])
    assert 4 <= launch["resources"]["registers"] <= 32
    assert in_triton["profile"]["library_calls"] == {"clone": 1}


def test_it_says_that_it_is_static_and_names_spills_and_misfits(klab_profile):
    arguments = ["in_cuda:spill=true", "--against", "in_cuda:shared=300000", "--device", "cpu"]
    title, *_, spilling, misfit = klab_profile(*arguments).stdout.splitlines()
    assert title == "double · static profile for the NVIDIA H100 80GB HBM3 · not timed"
    assert spilling.endswith("registers spill in twice.")
    assert misfit.endswith("twice cannot launch, for lack of shared memory.")


def test_a_variant_that_reads_values_is_described_at_a_cpus_size_and_a_wrong_one_not_at_all(klab_profile):
    record = klab_profile(
        "in_cuda:peek=true", "--against", "wrong", "--n", HUGE, "--gpu", "H100", "--json", status=1
    ).json
    peeking, wrong = record["results"]
    assert peeking["profile"]["launches"][0]["grid"] == [1, 1, 1]
    assert any("on CPU tensors of n=256" in notice for notice in record["notices"])
    assert "kernels/double/twice.cu" in record["sources"][peeking["variant"]]
    assert (wrong["check"]["status"], wrong["profile"]) == ("wrong", None)


def test_a_declared_architecture_is_honoured(klab_profile):
    assert "sm_100 or later" in klab_profile("in_cuda:file=newer.cu", "--n", 8, "--gpu", "A100", status=3).stdout
    (result,) = klab_profile("in_cuda:file=newer.cu", "--n", 8, "--gpu", "B200", "--json").json["results"]
    assert result["check"]["status"] == "pass"
    assert result["profile"]["static_for"] == "NVIDIA B200"


def test_one_case_stands_for_a_large_suite(shared_lab):
    shared_lab.kernel("many", DOUBLE_SPEC.replace("[Case(64), Case(100)]", "[Case(n) for n in range(98, 110)]"))
    record = shared_lab.run("profile", "many", "--device", "cpu", "--json", "--no-log").json
    assert [result["case"]["n"] for result in record["results"]] == [100]
    assert record["notices"][0].startswith("One of the suite's 12 cases stands for it (--n 100")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gpu", "H101"], "H100"),
        (["--gpu", "H100", "--device", "cuda"], "does not go with --device cuda"),
        (["--launch", "3;4"], "--launch takes numbers"),
        (["--top", "0"], "--top must be between"),
        (["in_cuda", "--against", "in_cuda"], "a variant other than in_cuda"),
    ],
)
def test_bad_usage_gets_one_line(klab_profile, arguments, message):
    (line,) = klab_profile(*arguments, status=2).stderr.splitlines()
    assert message in line

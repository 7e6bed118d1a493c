"""CUDA C++ means the same on both devices, and checked mode raises no alarm on right kernels."""

import contextlib
import math

import pytest
import torch

from klab import cuda


@pytest.fixture(autouse=True, params=["plain", "checked"])
def _mode(request):
    with cuda.checked() if request.param == "checked" else contextlib.nullcontext():
        yield


def test_three_dimensional_indices(device, sibling_kernel):
    out = torch.zeros(24 * 60, dtype=torch.int32, device=device)
    sibling_kernel("indices")((2, 3, 4), (5, 4, 3), out)
    assert out.tolist() == list(range(24 * 60))


def test_warp_operations_and_block_votes(device, sibling_kernel):
    out = torch.zeros(64, 14, dtype=torch.int64, device=device)
    sibling_kernel("warp_operations")(1, 64, out)

    def expected(lane):
        up, down = lane - 3 * (lane % 16 >= 3), lane + 3 * (lane % 16 < 13)
        shuffles = [lane // 8 * 8 + 3, up, down, lane ^ 5, lane & ~8]
        return [*shuffles, 0xAAAAAAAA, 2, 0xFF << lane // 8 * 8, 1, 490, 1 if lane < 8 else 31, 6, 1, 0]

    assert out.tolist() == [expected(thread % 32) for thread in range(64)]


def test_shared_declarations_and_barriers_after_an_exit(device, sibling_kernel):
    out = torch.zeros(32, dtype=torch.int32, device=device)
    sibling_kernel("declarations")(3, 64, out, shared=128)
    assert out.tolist() == [662] * 32
    with pytest.raises(ValueError, match="limit of 64"):
        sibling_kernel("declarations")(1, 96, out, shared=128)


def test_atomics_and_a_lock(device, sibling_kernel):
    ints, floats = torch.zeros(6, dtype=torch.int32, device=device), torch.zeros(1, device=device)
    sibling_kernel("atomics")(3, 100, ints, floats)
    assert ints.tolist() == [300, 99, -99, 255, 0, 12]
    assert floats.item() == 150


def test_half_and_bfloat16_round_as_torch_does(device, sibling_kernel):
    x = torch.logspace(-9, 5, 256, device=device)
    halves, brains = x.new_zeros(256, 2).half(), x.new_zeros(256, 2).bfloat16()
    sibling_kernel("narrow_floats")(1, 256, x, halves, brains)
    for out in (halves, brains):
        narrow = x.to(out.dtype)
        assert torch.equal(out, torch.stack([narrow * narrow, 3 * narrow], 1))


def test_intrinsics(device, sibling_kernel):
    out = torch.zeros(16, dtype=torch.float64, device=device)
    sibling_kernel("intrinsics")(1, 1, out, 4.0, 0x1234)
    assert out[:7].tolist() == pytest.approx([0.5, 0.25, math.exp(4), math.sin(4), math.cos(4), 4, -4], rel=1e-5)
    assert out[7:].tolist() == [0x3412, 19, 0x2C480000, 5, 2**31 - 1, 7, 0x40800000, 2**-8, 1]


@pytest.mark.parametrize("seed", [0, 1])
def test_a_volatile_flag_hands_data_over(device, sibling_kernel, seed):
    cuda.set_schedule_seed(seed)
    out = torch.zeros(2, dtype=torch.int32, device=device)
    sibling_kernel("handoff")(1, 64, out)
    assert out.tolist() == [42, 1]


def test_a_cooperative_grid_waits_for_all_its_blocks(device, write_kernel):
    k = write_kernel(
        "int* arrived, int* out",
        """__shared__ int mine;
        if (threadIdx.x == 0) {
          mine = blockIdx.x;
          klab::add_release(arrived, 1);
          while (klab::load_acquire(arrived) < gridDim.x) {}
        }
        __syncthreads();
        if (threadIdx.x == 33) out[blockIdx.x] = mine + klab::load_acquire(arrived);""",
        "#include <klab/sync.cuh>\n",
    )
    arrived, out = (torch.zeros(n, dtype=torch.int32, device=device) for n in (1, 20))
    k(20, 64, arrived, out, cooperative=True)
    assert out.tolist() == list(range(20, 40))
    with pytest.raises(ValueError, match="cooperative grid of 100000 blocks does not fit"):
        k(100_000, 64, arrived, out, cooperative=True)


def test_cooperative_groups_sync_the_grid(device, write_kernel):
    k = write_kernel(
        "int* x, int* out",
        """auto grid = cooperative_groups::this_grid();
        x[grid.thread_rank()] = grid.thread_rank();
        grid.sync();
        out[grid.thread_rank()] = x[grid.size() - 1 - grid.thread_rank()];""",
        "#include <cooperative_groups.h>\n",
    )
    x, out = torch.zeros(2, 320, dtype=torch.int32, device=device)
    k(5, 64, x, out, cooperative=True)
    assert out.tolist() == list(range(319, -1, -1))


@pytest.mark.usefixtures("needs_nvrtc")
def test_the_same_source_compiles_for_a_gpu(sibling_kernel):
    assert cuda.build(sibling_kernel("declarations").source, "declarations", {}, 90).registers > 0

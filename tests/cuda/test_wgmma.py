"""wgmma and the copies that feed it meet one expectation on both devices, which holds the twins to the hardware."""

import pytest
import torch

from klab import cuda

IMAGE_BYTES = 32768
SPANS = [16, 128, 64, 32]  # by klab::Swizzle
FAULTS = ["none", "missing_wait", "missing_commit", "early_refill", "early_read"]
PLAIN = {"N": 8, "KIND": 2, "TRANSPOSED": 0}


@pytest.fixture(autouse=True)
def _checked_on_hopper(request):
    if "device" in request.fixturenames and cuda.card(request.getfixturevalue("device")).arch != 90:
        pytest.skip("needs sm_90a")
    with cuda.checked():
        yield


def operand(image, rows, span, transposed, start, leading, stride):
    """The matrix that a descriptor names in an image that is not yet swizzled."""
    size = image.itemsize
    if transposed:
        across, along = (stride, leading) if span == 16 else (leading, stride)
        shape, steps = (2 * rows // span, span // 2, 2, 8), (across, 2, along, span)
    else:
        shape, steps = (rows // 8, 8, 2, 16 // size), (stride, span, leading if span == 16 else 16, size)
    return image.as_strided(shape, [step // size for step in steps], start // size).reshape(rows, -1)


@pytest.mark.parametrize(
    ("dtype", "n", "transposed"),
    [(torch.float16, 64, 0), (torch.float16, 128, 4), (torch.bfloat16, 64, 2), (torch.float32, 256, 0)],
)
def test_products_read_every_layout(device, sibling_kernel, dtype, n, transposed):
    random = torch.Generator().manual_seed(0)
    kind = [torch.float16, torch.bfloat16, torch.float32].index(dtype)
    image = torch.randn(IMAGE_BYTES // dtype.itemsize, generator=random).to(dtype)
    for swizzle, span in enumerate(SPANS):
        # Gaps where they fit, and starts within a swizzled row, tell the fields of a descriptor apart.
        inside = span - 32 if span > 16 else 48
        a_layout = (1024, 4096, 2048) if transposed & 2 else (2048 + inside, 4096, 8 * span + 1024)
        b_layout = (8192, 2048, 1024) if transposed & 4 else (inside, 8192, 8 * span)
        a = operand(image, 64, span, transposed & 2, *a_layout)
        b = operand(image, n, span, transposed & 4, *b_layout)
        start = torch.randn(2, 64, n, generator=random)
        out = start.to(device, copy=True)
        words, rows = (x.contiguous().view(torch.int32).to(device) for x in (image, a))
        layouts = torch.tensor([*a_layout, *b_layout], dtype=torch.int32, device=device)
        sibling_kernel("products", N=n, KIND=kind, TRANSPOSED=transposed)(1, 128, words, layouts, swizzle, rows, out)
        if dtype == torch.float32:
            a, b = ((x.contiguous().view(torch.int32) & ~0x1FFF).view(dtype) for x in (a, b))
        product = a.double() @ b.double().T
        torch.testing.assert_close(out.cpu().double(), torch.stack([product, start[1] - product]), rtol=0, atol=2e-5)


def feed(kernel, device, rounds, fault="none"):
    random = torch.Generator().manual_seed(0)
    a, b = (torch.randint(-9, 9, (rounds, rows, 8), generator=random).float() for rows in (64, 8))
    pieces = b.view(rounds, 8, 2, 4).transpose(1, 2).contiguous()
    out = torch.zeros(64, 8, device=device)
    kernel(1, 256, *(x.view(torch.int32).to(device) for x in (a, pieces)), out, rounds, FAULTS.index(fault))
    return out.cpu(), (a @ b.mT).sum(0)


def test_copies_that_arrive_at_an_mbarrier_feed_products(device, sibling_kernel):
    for seed in range(4):
        cuda.set_schedule_seed(seed)
        assert torch.equal(*feed(sibling_kernel("fed", **PLAIN), device, 5))


@pytest.mark.parametrize("fault", ["missing_wait", "missing_commit"])
def test_sums_are_nan_until_their_wait(sibling_kernel, fault):
    assert feed(sibling_kernel("fed", **PLAIN), "cpu", 1, fault)[0].isnan().all()


@pytest.mark.parametrize("fault", ["early_refill", "early_read"])
def test_operands_used_out_of_turn_are_caught(sibling_kernel, fault):
    with pytest.raises(cuda.EmulationError) as caught:
        feed(sibling_kernel("fed", **PLAIN), "cpu", 2, fault)
    assert caught.value.kind in ("race", "unwritten_shared")


@pytest.mark.usefixtures("needs_nvrtc")
@pytest.mark.parametrize(("kind", "n", "transposed"), [(0, 16, 6), (1, 32, 0), (2, 256, 0)])
def test_products_compile_for_hopper(sibling_kernel, kind, n, transposed):
    defines = {"N": n, "KIND": kind, "TRANSPOSED": transposed}
    assert cuda.build(sibling_kernel("products").source, "products", defines, 90).target == "sm_90a"

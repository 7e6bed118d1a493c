"""The fast variants build once for each set of taps, so the tests vary sizes and padding within a few sets."""

import random
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from klab import cuda
from klab.kernels.conv_transpose2d import auto, direct, implicit_gemm, spec, stencil
from klab.kernels.conv_transpose2d._gates import gates

VARIANTS = [direct, stencil, implicit_gemm]


def passes(variant, case, device, view=lambda x: x, **knobs):
    """Only tensor cores are allowed TF32's error."""
    with torch.device(device):
        x, weight, bias, *options = spec.inputs(case)
    y = variant.run(view(x), weight, bias, *options, **knobs)
    assert y.shape == case.layer().output_shape and y.is_contiguous()
    tf32 = variant is implicit_gemm and case.dtype == "float32"
    return all((error <= bound).all() for _, error, bound, _ in gates(case.layer(), x, weight, bias, y, tf32))


def draw_case(draw, **fixed):
    while True:
        groups = draw.randint(1, 3)
        sizes = {name: draw.randint(1, 9) for name in ("height", "width")}
        sizes |= {name: groups * draw.randint(1, 5) for name in ("in_channels", "out_channels")}
        for name, least, most in (
            ("k", 1, 5),
            ("stride", 1, 4),
            ("padding", 0, 4),
            ("output_padding", 0, 2),
            ("dilation", 1, 3),
        ):
            sizes[name] = (draw.randint(least, most), draw.randint(least, most))
        try:
            return spec.Case(
                **{"batch": draw.randint(1, 3), "groups": groups, "bias": draw.random() < 0.5, **sizes, **fixed}
            )
        except ValueError:
            continue


def test_the_gate_agrees_with_torch_and_direct_passes_it(device):
    draw = random.Random(0)
    torch.manual_seed(0)
    for _ in range(40):
        case = draw_case(draw)
        x, weight, bias, *options = spec.inputs(case)
        exact = F.conv_transpose2d(x.double(), weight.double(), bias if bias is None else bias.double(), *options)
        for output, right in ((exact.float(), True), (exact.float() + 1e-3, False)):
            found = gates(case.layer(), x, weight, bias, output, tf32=False)
            assert all((error <= bound).all() for _, error, bound, _ in found) == right, case
        assert passes(direct, case, device), case


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("variant", [stencil, implicit_gemm])
def test_random_layers_agree_with_float64(device, variant, seed):
    torch.manual_seed(seed)
    case = draw_case(random.Random(seed), dtype=("float32", "float16", "bfloat16")[seed])
    with cuda.checked():
        assert passes(variant, case, device), case


def test_the_implicit_gemm_over_many_blocks_stages_and_paddings(device):
    draw = random.Random(0)
    torch.manual_seed(0)
    taps = {"k": (4, 3), "stride": (2, 2), "dilation": (1, 1), "in_channels": 42, "out_channels": 170, "groups": 2}
    for height, width in ((1, 2), (3, 5), (11, 23)):
        case = draw_case(draw, height=height, width=width, **taps)
        assert passes(implicit_gemm, case, device, pixels=64, warps=4), case


@pytest.mark.parametrize("variant", VARIANTS)
def test_channels_last_inputs_with_odd_channels(device, variant):
    case = spec.Case(2, 45, 90, 4, 4, (2, 2), (2, 2), (1, 1), dtype="float16")
    assert passes(variant, case, device, lambda x: x.contiguous(memory_format=torch.channels_last))


@pytest.mark.parametrize("variant", VARIANTS)
def test_infinite_weights_give_no_finite_output(device, variant):
    x = torch.ones(1, 1, 4, 4, dtype=torch.float16, device=device)
    y = variant.run(x, x[..., :3, :3] * torch.inf)
    assert y.shape == (1, 1, 6, 6)
    assert not y.isfinite().any() if variant is implicit_gemm else y.isposinf().all()


@pytest.mark.parametrize("variant", VARIANTS)
def test_output_padding_may_reach_the_stride_below_the_dilation(device, variant):
    ones = torch.ones(1, 1, 2, 2, device=device)
    y = variant.run(ones[0, :, :1, :1], ones, ones[0, 0, 0, :1] / 2, output_padding=[1], dilation=[2, 2])
    assert y.tolist() == [[[1.5, 0.5, 1.5, 0.5], [0.5] * 4] * 2]
    assert variant.run(ones[:0], ones).shape == (0, 1, 3, 3)


@pytest.mark.parametrize("variant", VARIANTS)
def test_offsets_beyond_32_bits_do_not_wrap(device, variant):
    def far_apart(x):
        return x.new_empty(2**32 + 64).as_strided(x.shape, (4, 2**30, 2, 1)).copy_(x)

    assert passes(variant, spec.Case(2, 5, 1, 2, 2, (1, 1), dtype="bfloat16"), device, far_apart)


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"stride": 2, "padding": 2}, "output would have a side of 0"),
        ({"output_padding": 1}, "output padding must be smaller"),
        ({"stride": 0}, "must be positive"),
        ({"stride": (1, 1, 1)}, "a number or a pair"),
        ({"groups": 3}, "do not fall into 3 groups"),
        ({"weight": torch.ones(3, 2, 2, 2)}, "must have shape"),
        ({"weight": torch.ones(2, 2, 2, 2).half()}, "must be torch.float32"),
        ({"bias": torch.ones(3)}, "bias must have shape"),
    ],
)
@pytest.mark.parametrize("variant", VARIANTS)
def test_bad_operands_are_refused(variant, wrong, words):
    with pytest.raises((TypeError, ValueError), match=words):
        variant.run(**{"x": torch.ones(1, 2, 2, 2), "weight": torch.ones(2, 2, 2, 2), **wrong})


def test_tensor_cores_follow_the_cudnn_setting():
    dense, depthwise = spec.SUITE[0], spec.SUITE[-1]
    with torch.device("meta"):
        inputs = spec.inputs(dense)
    assert auto.route(dense) == "implicit_gemm"
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert auto.route(dense) == "torch"
        assert auto.route(replace(dense, dtype="float16")) == "implicit_gemm"
        assert auto.route(depthwise) == "stencil"
        with pytest.raises(ValueError, match="forbids"):
            implicit_gemm.run(*inputs)


def test_auto_hands_over_only_what_torch_does_better_and_gets_right():
    lonely = spec.Case(1, 2048, 256, 16, 16, (4, 4), (2, 2), (1, 1))
    assert {auto.route(case) for case in spec.SUITE} == {"implicit_gemm", "stencil"}
    assert auto.route(lonely) == auto.route(spec.Case(32, 256, 256, 32, 32, padding=(1, 1))) == "torch"
    assert auto.route(replace(lonely, dtype="bfloat16", bias=True)) == "implicit_gemm"


def test_verify_passes_every_variant(lab):
    sizes = ("--batch", 2, "--in-channels", 8, "--out-channels", 6, "--height", 3, "--width", 5)
    outcome = lab.run("verify", "conv_transpose2d", "--all", *sizes, "--k", "2x3", "--stride", 2, "--json")
    for variant in ("auto", "direct", "stencil", "implicit_gemm"):
        assert {check["status"] for check in outcome.checks(variant)} == {"pass"}

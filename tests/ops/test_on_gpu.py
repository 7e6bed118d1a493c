"""What only a GPU shows: Inductor, graphs, streams and a second device."""

import pytest
import torch
from ops_support import CALLS, DIFFERENTIABLE, assert_close, gradients, on_kernels, spd, tensors

from klab import ops

pytestmark = pytest.mark.gpu


def larger(a):
    """Sizes that take the tiled kernels, which need scratch memory and counters."""
    return [*ops.qr(a), *ops.cholesky_ex(a)]


def larger_exact(a):
    return [*torch.linalg.qr(a.cpu().double()), *torch.linalg.cholesky_ex(a.cpu().double())]


def test_inductor():
    inputs = {name: CALLS[name].inputs("cuda", grad=True) for name in DIFFERENTIABLE}
    leaves = [tensor for given in inputs.values() for tensor in given]

    def model(inputs):
        return [2 * tensor for name, given in inputs.items() for tensor in tensors(CALLS[name].ours(*given))]

    with on_kernels():
        found = torch.compile(model, fullgraph=True)(inputs)
    wanted = model(inputs)
    assert_close([*found, *gradients(found, leaves)], [*wanted, *gradients(wanted, leaves)])


def test_a_captured_graph_follows_its_inputs():
    """Capture fails if a call waits for the GPU or uses another stream."""
    inputs = {name: call.inputs("cuda") for name, call in CALLS.items() if name != "cholesky"}
    a = spd(3, 130).cuda()

    def step():
        return larger(a), {name: CALLS[name].ours(*given) for name, given in inputs.items()}

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), on_kernels():
        factors, outputs = step()
    for _ in range(2):
        for first in (a, *(given[0] for given in inputs.values())):
            first.mul_(1.5)
        graph.replay()
        assert_close(factors, larger_exact(a))
        for name, output in outputs.items():
            assert_close(output, CALLS[name].exact(*inputs[name]))


def test_a_side_stream_is_followed():
    source = spd(3, 130).cuda()
    a = torch.zeros_like(source)
    larger(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        found = larger(a.copy_(source))
    torch.cuda.synchronize()
    assert_close(found, larger_exact(source))


def test_a_tensor_on_a_device_that_is_not_the_current_one():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    for device in ("cuda:0", "cuda:1"):
        for call in CALLS.values():
            with on_kernels():
                assert_close(call.ours(*call.inputs(device)), call.exact(*call.inputs("cpu")))
    assert torch.cuda.current_device() == 0

"""What only a device can show. tests/operators also runs there, on the hosts named gpu-*."""

import pytest
import torch
from torch.testing import assert_close

import roideploy
from device.variants import deterministic
from support import cases, cli, deform, graphs, reference
from support.hosts import PyTorch, call_torch

pytestmark = pytest.mark.gpu
every_operator = pytest.mark.parametrize("op", cases.POOLINGS)


def on_device(case, device="cuda"):
    return [torch.tensor(array, device=device) for array in case.inputs]


def test_a_session_picks_cuda():
    opened = roideploy.session(graphs.one_node(*cases.make("RoIAlign")))
    assert opened.get_providers()[0] == "CUDAExecutionProvider"


@every_operator
def test_a_cuda_graph_captures_a_call_on_a_side_stream(op):
    case = cases.make(op, mode="bilinear" if op == "CropAndResize" else "avg")
    tensors, graph = on_device(case), torch.cuda.CUDAGraph()
    call_torch(op, case.attributes, tensors)
    with torch.cuda.graph(graph):
        output = call_torch(op, case.attributes, tensors)
    case.features[:] *= 2
    tensors[1 - case.boxes_at] *= 2
    graph.replay()
    assert_close(output.cpu().numpy(), reference.expect(case)[0], atol=1e-4, rtol=0)


@every_operator
def test_deterministic_algorithms(op):
    case, host = cases.make(op, channels=36, boxes=300, size=(5, 6)), PyTorch("cuda")
    incoming = host.forward(*case)
    with deterministic():
        runs = {host.backward(*case, incoming)[1 - case.boxes_at].tobytes() for _ in range(5)}
    assert len(runs) == 1


def test_a_cuda_graph_captures_a_deformable_convolutions_samples():
    case = deform.make()
    tensors, graph = on_device(case), torch.cuda.CUDAGraph()
    call_torch(case.op, case.attributes, tensors)
    with torch.cuda.graph(graph):
        output = call_torch(case.op, case.attributes, tensors)
    case.inputs[1] *= 2
    tensors[1] *= 2
    graph.replay()
    assert_close(output.cpu().numpy(), deform.expect(case)[0], atol=1e-5, rtol=0)


def test_deterministic_gradients_of_a_deformable_convolution():
    case, host = deform.make(channels=40, size=(30, 41)), PyTorch("cuda")
    _, incoming, gradients = deform.expect(case)
    with deterministic():
        runs = [host.backward(*case, incoming)[0] for _ in range(5)]
    assert len({run.tobytes() for run in runs}) == 1
    assert_close(runs[0], gradients[0], atol=1e-4, rtol=0)


def test_the_tensors_own_device_is_used():
    case, device = cases.make("RoIAlign"), f"cuda:{torch.cuda.device_count() - 1}"
    features, rois = on_device(case, device)
    found = call_torch(case.op, case.attributes, [features, rois])
    assert found.device == torch.device(device)
    assert_close(found.cpu().numpy(), reference.expect(case)[0], atol=1e-4, rtol=0)
    with pytest.raises(ValueError, match="must be on one device"):
        call_torch(case.op, case.attributes, [features, rois.cpu()])


def test_bench_needs_only_pytorch():
    printed = cli.succeeds(
        "bench", "few-boxes", "conv-64", "--device", "cuda", "--seconds", "0.1"
    ).out
    assert "few-boxes in PyTorch" in printed
    assert "conv-64 in PyTorch" in printed
    assert "torchvision" in printed

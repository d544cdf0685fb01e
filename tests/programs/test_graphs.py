"""Capture and replay, as a server does for each decoding step."""

import pypto
import pytest
import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl


@triton.jit
def accumulate(total, x):
    i = tl.arange(0, 8)
    tl.store(total + i, tl.load(total + i) + tl.load(x + i))


def test_a_replay_computes_from_the_new_inputs_and_a_capture_computes_nothing():
    x, total, steps = torch.ones(8).npu(), torch.zeros(8).npu(), torch.zeros(1).npu()
    on_host, graph = torch.zeros(1), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        assert torch.npu.is_current_stream_capturing()
        accumulate[(1,)](total, x * 2)
        result = (total + torch.arange(8, device="npu")).view(2, 4).sum(1)
        steps += 1
        on_host += 1
    assert not torch.npu.is_current_stream_capturing()
    assert (total.sum().item(), steps.item()) == (0, 0) and result.isnan().all()
    for value in (1, 10):
        x.fill_(value)
        graph.replay()
    assert result.tolist() == [88 + 6, 88 + 22]
    assert (steps.item(), on_host.item()) == (2, 1)


@pytest.mark.parametrize("read", [torch.Tensor.item, torch.Tensor.cpu, torch.empty(1).copy_])
def test_a_value_cannot_be_read_during_a_capture(read):
    x = torch.ones(1).npu()
    with pytest.raises(RuntimeError, match="captured"), torch.npu.graph(torch.npu.NPUGraph()):
        read(x)
    assert x.item() == 1


def test_a_pypto_kernel_inside_torch_compile():
    @pypto.frontend.jit()
    def double(x: pypto.Tensor((8, 8), pypto.DT_FP32), out: pypto.Tensor((8, 8), pypto.DT_FP32)):
        pypto.set_vec_tile_shapes(8, 8)
        out.move(x * 2.0)

    def model(x):
        double(x, out := torch.empty(x.shape, device=f"{x.device}"))
        return out

    x, graph = torch.ones(8, 8, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        result = torch.compile(model, backend="eager")(x)
    x.fill_(3)
    graph.replay()
    assert result.unique().tolist() == [6]


def test_waiting_during_a_capture_is_refused():
    with pytest.raises(RuntimeError, match="being captured"), torch.npu.graph(torch.npu.NPUGraph()):
        torch.npu.synchronize()
    torch.npu.synchronize()

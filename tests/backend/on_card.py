"""What the backend does on CUDA alone. test_card.py runs these, with the as_cuda plug-in."""

import math

import pytest
import torch
import torch.nn.functional as F

import benchbook as bb
from benchbook._backend import plan, segment

INDEX = torch.tensor([[0, 2], [1, 0]])
WRONG_ON_CUDA = {
    "embedding": lambda x: F.embedding(INDEX, x),
    "gather": lambda x: x.gather(1, INDEX),
    "index_select": lambda x: x.index_select(0, INDEX[0]),
    "index": lambda x: x[INDEX],
    "scatter_add": lambda x: x.scatter_add(1, INDEX, x),
    "index_put": lambda x: x.double().index_put([INDEX[0]], x[:2].double(), accumulate=True),
    "max_pool2d_with_indices": lambda x: F.max_pool2d(x[None] - math.inf, 2, return_indices=True),
    "permute": lambda x: x.repeat(8, 8).view([2] * 10).permute(9, 8, 7, 6, 5, 4, 3, 2, 1, 0) + 1,
}


@pytest.mark.parametrize("name", WRONG_ON_CUDA)
def test_what_the_provider_would_get_wrong_stays_in_pytorch(name):
    function, x = lambda x: WRONG_ON_CUDA[name](x * 2), torch.randn(4, 4)
    compiled = torch.compile(function, backend="ort", fullgraph=True)
    torch.testing.assert_close(compiled(x), function(x))
    with pytest.raises(Exception, match=rf"stay in PyTorch: .*\b{name} \([^)]*CUDA"):
        torch.compile(function, backend="ort", options={"strict": True})(x)


@pytest.mark.parametrize("settings", [(False, True), (True, False), (True, True), (False, False)])
def test_matmuls_and_convolutions_each_follow_their_own_tf32_setting(monkeypatch, settings):
    def noting(self, g, inputs, outputs, device, threads, tf32, made=segment.Segment.__init__):
        made(self, g, inputs, outputs, device, threads, tf32)
        seen.update((op, tf32) for op in (b"MatMul", b"Conv") if op in self._model)

    def function(x, w):
        return F.conv1d((F.conv1d(x, w).relu() @ x[..., :6].mT @ x).tanh(), w)

    seen, inputs = set(), (torch.randn(2, 4, 8), torch.randn(4, 4, 3))
    monkeypatch.setattr(segment.Segment, "__init__", noting)
    monkeypatch.setattr(plan, "tf32_settings", lambda _: settings)
    got = torch.compile(function, backend="ort", options={"strict": True})(*inputs)
    torch.testing.assert_close(got, function(*inputs), rtol=1e-3, atol=1e-3)
    assert seen == {(b"MatMul", settings[0]), (b"Conv", settings[1])}


def test_the_settings_are_pytorchs_own():
    assert segment.tf32_settings(cuda := torch.device("cuda")) == (False, True)
    torch.set_float32_matmul_precision("high")
    try:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            assert segment.tf32_settings(cuda) == (True, False)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_step_on_cuda_gets_counts_but_no_shares(monkeypatch):
    def on_cuda(self, *arguments, made=plan.Plan.__init__):
        made(self, *arguments)
        self.device = torch.device("cuda")

    monkeypatch.setattr(plan.Plan, "__init__", on_cuda)
    compiled = torch.compile(lambda x: x @ x, backend="ort")
    table = bb.ort_operators(lambda: compiled(torch.ones(2, 2)))
    assert table[["operator", "count"]].to_numpy().tolist() == [["mm", 1]]
    assert table[["time_s", "share"]].isna().all(axis=None)

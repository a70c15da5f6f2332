"""Fused operators must appear where their pattern is, and nowhere else, with eager's answers."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import benchbook as bb
from benchbook._backend.lowering.fused import FUSED

FUSED_NAMES = [operator.__name__ for operator in FUSED]
NORM = {"rms_norm", "rms_norm_by_weight", "rms_norm_by_factor", "rms_norm_by_square"}


def fused_in(function, *inputs, dynamic=False):
    """Check it against eager, and return the fused operators in each pass."""

    def step(run=None):
        result = (run or compiled)(*inputs)
        if not result.requires_grad:
            return result
        weights = torch.arange(result.numel()).view(result.shape).cos()
        return result, torch.autograd.grad(result, [x for x in inputs if x.requires_grad], weights)

    torch.compiler.reset()
    compiled = torch.compile(function, backend="ort", fullgraph=True, dynamic=dynamic)
    assert_close(step(), step(function), rtol=1e-4, atol=1e-4, equal_nan=True)
    table = bb.ort_operators(step, 1)
    table = table[table["operator"].isin(FUSED_NAMES)]
    return set(table["operator"]), set(table["pass"]), set(table["engine"])


def randn(*shape):
    return torch.randn(shape, requires_grad=True)


def norm(x, weight, axis=-1):
    return weight * (x * torch.rsqrt(x.pow(2).mean(axis, keepdim=True) + 1e-6))


def rotary(x, angles, others=None):
    angles = torch.cat([angles, angles if others is None else others], -1)
    cos, sin = (angles.cos() * 0.9).unsqueeze(1), angles.sin().unsqueeze(1)
    half = x.shape[-1] // 2
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin


@pytest.mark.parametrize("shape", [(1, 2), (5, 7), (1, 1, 7), (3, 1, 16384), (2, 3, 4, 2)])
def test_a_norm_is_fused_in_both_passes(shape):
    fused = fused_in(norm, randn(*shape), randn(shape[-1]))
    assert fused == (NORM, {"forward", "backward"}, {"ONNX Runtime"})


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("batch", "angle_batch", "heads", "length", "half"),
    [(1, 1, 1, 1, 1), (2, 1, 3, 4, 2), (3, 3, 2, 2, 3), (2, 2, 1, 3, 1), (2, 1, 4, 1, 4)],
)
def test_a_rotation_is_fused_in_both_passes(batch, angle_batch, heads, length, half, is_transposed):
    if is_transposed:
        x = randn(batch, length, heads, 2 * half).transpose(1, 2)
    else:
        x = randn(batch, heads, length, 2 * half)
    fused = fused_in(rotary, x, torch.randn(angle_batch, length, half))
    assert fused == ({"rotary_embedding"}, {"forward", "backward"}, {"ONNX Runtime"})


FUSIBLE = {
    "PyTorch's own": lambda x, w: F.rms_norm(x, w.shape, w, 1e-5),
    "an offset weight": lambda x, w: F.rms_norm(x, w.shape, eps=1e-5) * (1 + w),
    "transposed": lambda x, w: norm(x.mT, w),
    "two weights": lambda x, w: norm(x, w) * norm(x, w.flip(0)),
    "checkpoint": lambda x, w: torch.utils.checkpoint.checkpoint(norm, x, w, use_reentrant=False),
    "odd values": lambda x, w: norm(x * torch.tensor([[0], [1e-20], [1e6], [torch.nan]]), w),
}
LOOK_ALIKES = {
    "another axis": lambda x, w: norm(x, w, 1),
    "a weight for each row": lambda x, w: norm(x, w[:, None]),
    "another tensor's factor": lambda x, w: w * (x * ((x + 1).pow(2).mean(-1, True) + 1.0).rsqrt()),
    "a late weight, on one row": lambda x, w: F.rms_norm(x[0, 0], w.shape, eps=1e-5) * w.exp(),
    "float64": lambda x, w: norm(x.double(), w.double()).float(),
    "halves that differ": lambda x, w: w * rotary(x[:, None], *x.detach().chunk(2, -1)),
}


@pytest.mark.parametrize("case", FUSIBLE | LOOK_ALIKES)
def test_only_the_true_pattern_is_fused(case):
    names, *_ = fused_in((FUSIBLE | LOOK_ALIKES)[case], randn(3, 4, 4), randn(4))
    assert bool(names) == (case in FUSIBLE)


def test_a_gradient_is_never_taken_for_the_weight():
    assert not fused_in(norm, randn(8), randn(1))[0]


def test_inference_changing_sizes_and_learned_angles():
    with torch.no_grad():
        assert fused_in(norm, randn(3, 8), randn(8))[:2] == ({"rms_norm"}, {"forward"})
    assert "rms_norm" in fused_in(norm, randn(3, 5, 8), randn(8), dynamic=True)[0]
    assert "rotary_embedding" in fused_in(rotary, randn(2, 3, 5, 8), randn(1, 5, 4))[0]
    torch._dynamo.mark_dynamic(x := randn(2, 3, 5, 8), 2)
    torch._dynamo.mark_dynamic(angles := torch.randn(1, 5, 4), 1)
    assert fused_in(rotary, x, angles, dynamic=None)[1] == {"forward", "backward"}


def test_with_no_rows_the_fused_operators_run_in_pytorch():
    assert fused_in(norm, randn(0, 3, 8), randn(8))[2] == {"PyTorch"}


def test_each_operators_meaning_in_pytorch_is_its_lowerings(monkeypatch):
    def block(x, weight, angles):
        return rotary(norm(x, weight), angles)

    for operator in list(FUSED):
        monkeypatch.delitem(FUSED, operator)
    found = fused_in(block, randn(2, 3, 5, 8), randn(8), torch.randn(1, 5, 4))
    assert found == (NORM | {"rotary_embedding"}, {"forward", "backward"}, {"PyTorch"})

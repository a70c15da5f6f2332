"""Outputs that may rightly differ pass, and wrong ones beside them still fail."""

import numpy as np
import pytest
import torch

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import snapshot
from benchbook._models.inputs.generated import generated_inputs
from benchbook._models.loaders.source import identify
from benchbook._models.prepare.input_options import InputOptions
from benchbook._models.prepare.preparer import Preparer
from benchbook._models.quality import output_check
from benchbook._models.signature import InputSpec, Sizes

RANDOM = np.random.default_rng(0)
DETECTOR = """(float[200, 8] x) => (float[?] scores, float[?, 8] boxes) <int64[1] line = {-1}> {
    raw = MatMul(x, w) flat = Reshape(raw, line) all = Sigmoid(flat) keep = Greater(all, bar)
    scores = Compress<axis = 0>(all, keep) boxes = Compress<axis = 0>(x, keep)
}"""


@pytest.fixture
def reference(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    monkeypatch.syspath_prepend(tmp_path)

    def of(model):
        if isinstance(model, str):
            (tmp_path / "net.py").write_text(f"import torch\n{model}")
            model = f"{tmp_path}/net.py:make"
        with torch.enable_grad():
            return Preparer(identify(model), InputOptions(), tmp_path).prepared().reference

    return of


def verdict(reference, lossy=False, **changed):
    got = reference.outputs | {(name, 0): snapshot(value) for name, value in changed.items()}
    try:
        return output_check.check_outputs(
            got, reference.outputs, 0.1 if lossy else 2e-3, lossy, reference.allowed
        )
    except Failure as failure:
        return failure.message


def values(reference, name):
    return reference.outputs[name, 0].values.copy()


def test_noise_is_held_to_its_spread_and_other_outputs_to_their_values(write_model, reference):
    graph = """(float[1, 400] x) => (float[1, 400] mean, float[1, 400] y) {
        mean = Abs(x) noise = RandomNormalLike(mean) y = Add(mean, noise) }"""
    found = reference(write_model(graph))
    mean = values(found, "mean")
    assert verdict(found, y=mean + RANDOM.standard_normal((1, 400), "f")) == 0
    assert "random draws" in verdict(found, y=mean + 3)
    assert "random draws" in verdict(found, y=mean)
    assert "'mean'" in verdict(found, mean=mean * 1.1)


@pytest.mark.parametrize("draw", ["torch.randn_like(x)", "torch.bernoulli(x.sigmoid())"])
def test_a_random_pytorch_model_passes_with_no_claim_of_an_error(draw, reference):
    found = reference(f"make = lambda: (lambda x: x + {draw}, torch.ones(1, 3))")
    assert "random" in found.allowed.caveat
    x = torch.ones(1, 3)
    torch.manual_seed(0)
    noise = torch.randn_like(x) if "randn" in draw else torch.bernoulli(x.sigmoid())
    assert verdict(found, output=x + noise) is None


def test_an_output_of_random_length_is_held_to_its_rough_size(reference):
    found = reference("make = lambda: (lambda x: x[: torch.randint(50, 99, ())], torch.ones(100))")
    assert verdict(found, output=np.ones(70, "f")) is None
    assert "random draws" in verdict(found, output=np.ones(3, "f"))


@pytest.mark.parametrize("source", ["onnx", "pytorch"])
def test_tied_ranks_may_come_in_any_order_and_others_may_not(source, write_model, reference):
    graph = """(float[50] x) => (float[40] top, int64[40] at) <int64[1] k = {40}> {
        r = Relu(x) top, at = TopK(r, k) }"""
    code = """make = lambda: (
        lambda x: dict(zip(("top", "at"), x.relu().topk(40))), torch.randn(50))"""
    found = reference(write_model(graph) if source == "onnx" else code)
    at, tied = values(found, "at"), values(found, "top") == 0
    assert np.array_equal(found.allowed.unchecked["at", 0], tied)
    at[tied] = at[tied][::-1]
    assert verdict(found, at=at) == 0
    assert "must be exact" in verdict(found, at=np.r_[at[1], at[0], at[2:]])


@pytest.mark.parametrize(
    ("name", "given", "padded"),
    [
        ("padding_mask", "~real", "~m"),
        ("mask", "real", "m"),
        ("attention_mask", "real.flip(1).long()", "m"),
        ("lengths", "real.sum(1)", "torch.arange(6) < m[:, None]"),
    ],
)
def test_padded_positions_are_not_checked_and_real_ones_are(name, given, padded, reference):
    found = reference(
        "real = torch.arange(6) < torch.tensor([[6], [3]])\n"
        f"def net(x, {name}):\n"
        f"    m = {name}; return x + (x * ({padded})[..., None]).sum(1, keepdim=True)\n"
        f"make = lambda: (net, (torch.randn(2, 6, 4), {given}))"
    )
    last, first = values(found, "output"), values(found, "output")
    last[1, -1] = first[1, 0] = 99
    pad, real = (first, last) if "attention" in name else (last, first)
    assert verdict(found, output=pad) == 0
    assert "relative error" in verdict(found, output=real)


def test_a_mask_whose_positions_matter_is_no_padding(reference):
    found = reference(
        "make = lambda: (lambda x, mask: x + x.sum(1, keepdim=True),"
        " (torch.randn(2, 6, 4), torch.arange(6) < torch.tensor([[6], [3]])))"
    )
    assert not found.allowed.unchecked


def test_a_pooled_vector_as_wide_as_the_text_is_long_has_no_padding(reference):
    found = reference(
        "make = lambda: (lambda x, attention_mask: (x * attention_mask[..., None]).sum(1),"
        " (torch.randn(1, 6, 6), torch.arange(6)[None] < 2))"
    )
    assert not found.allowed.unchecked


def test_detections_are_paired_and_those_with_no_partner_are_the_error(write_model, reference):
    found = reference(write_model(DETECTOR, w=RANDOM.standard_normal((8, 1)), bar=0.5))
    scores, boxes = values(found, "scores"), values(found, "boxes")
    fewer = {"scores": scores[:0:-1], "boxes": boxes[:0:-1]}
    assert verdict(found, True, **fewer) == pytest.approx(1 / len(scores))
    assert "of the detections" in verdict(found, **fewer)
    assert "threshold" in verdict(found, True, scores=scores[::2], boxes=boxes[::2])
    assert "threshold" in verdict(found, True, boxes=-boxes)


def test_a_missing_row_is_a_mismatch_where_no_threshold_explains_it(write_model, reference):
    found = reference(write_model("(float[200] x) => (float[200] y) { y = Abs(x) }"))
    assert "shape" in verdict(found, True, y=values(found, "y")[1:])


def test_finding_nothing_is_not_an_error_of_zero(write_model, rows):
    model = write_model(DETECTOR, w=RANDOM.standard_normal((8, 1)), bar=2)
    for row in rows(model, "--engines", "ort,ort-int8"):
        assert (row["status"], row["error"]) == ("ok", None)
        assert "nothing was checked" in row["message"]


@pytest.mark.parametrize(
    ("main", "dims", "name", "length"),
    [
        ("input", ("batch", "tokens"), "input_lengths", 128),
        ("audio_signal", ("batch", 400, "time"), "length", 128),
        ("x", (1, 300, 80), "x_lens", 300),
        ("ids", ("batch", "tokens"), "max_length", 1),
    ],
)
def test_a_generated_length_is_that_of_its_input(main, dims, name, length):
    inputs = [InputSpec(main, np.dtype("f"), dims), InputSpec(name, np.dtype("int64"), dims[:1])]
    assert next(generated_inputs(inputs, Sizes(), {}))[name].tolist() == [length]

"""Checkpoints that are more than, or other than, a plain transformers model."""

import json

import pytest
import safetensors.torch
import torch
import transformers

from benchbook._models import pytorch
from benchbook._models.source import discover, identify

CONFIG = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 20}
GIVEN = {
    "input_ids": torch.tensor([[3, 4, 5, 0]]),
    "attention_mask": torch.tensor([[1, 1, 1, 0]]),
}


@pytest.fixture(autouse=True)
def gradients_restored():
    with torch.enable_grad():
        yield


def write(folder, name, value):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(json.dumps(value))


def save(folder, pooling, *more, within=""):
    model = transformers.BertForMaskedLM(transformers.BertConfig(**CONFIG)).eval()
    model.save_pretrained(folder / within)
    steps = {within: "Transformer", "1_Pooling": "Pooling"} | {f"2_{kind}": kind for kind in more}
    listed = [{"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in steps.items()]
    write(folder, "modules.json", listed)
    write(folder, "1_Pooling/config.json", pooling)
    return model.bert(**GIVEN).last_hidden_state[0, :3]


def embedding(folder):
    model = pytorch.load(identify(folder))
    return model.call(model.module, GIVEN)["sentence_embedding"][0]


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ({"pooling_mode_mean_tokens": True}, lambda s: s.mean(0)),
        ({"pooling_mode": "cls"}, lambda s: s[0]),
        ({"pooling_mode_lasttoken": True}, lambda s: s[2]),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda s: s.sum(0) / 3**0.5),
        ({"pooling_mode": "weightedmean"}, lambda s: (s[0] + 2 * s[1] + 3 * s[2]) / 6),
        (
            {"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True},
            lambda s: torch.cat([s[0], s.amax(0)]),
        ),
    ],
)
def test_each_pooling_leaves_out_the_padding(pooling, expected, tmp_path):
    states = save(tmp_path, pooling)
    torch.testing.assert_close(embedding(tmp_path), expected(states))


def test_the_steps_after_the_pooling_run_with_their_weights(tmp_path):
    states = save(tmp_path, {"pooling_mode": "cls"}, "Dense", "Normalize", within="0_Transformer")
    write(tmp_path, "2_Dense/config.json", {"in_features": 8, "out_features": 3, "bias": False})
    weight = torch.randn(3, 8)
    safetensors.torch.save_file({"linear.weight": weight}, tmp_path / "2_Dense/model.safetensors")
    dense = torch.tanh(weight @ states[0])
    torch.testing.assert_close(embedding(tmp_path), dense / dense.norm())
    assert len(discover(tmp_path)) == 1


def test_a_step_that_cannot_run_is_named(tmp_path):
    save(tmp_path, {"pooling_mode": "cls"}, "LSTM")
    with pytest.raises(ValueError, match=r"LSTM step.*file.py:function"):
        embedding(tmp_path)


@pytest.mark.parametrize(
    ("name", "settings", "said"),
    [
        ("adapter_config.json", {}, "merge_and_unload"),
        ("model_index.json", {}, "diffusers pipeline"),
        ("config.json", {"architecture": "resnet18", "pretrained_cfg": {}}, "timm model"),
        ("config.json", {"quantization_config": {"quant_method": "gptq"}}, "quantized, by gptq"),
    ],
)
def test_another_kind_of_checkpoint_is_named_with_what_to_do(name, settings, said, tmp_path):
    write(tmp_path, name, settings)
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(ValueError, match=said):
        embedding(tmp_path)


def test_a_head_that_is_not_run_is_named(tmp_path):
    model = transformers.BertForSequenceClassification(transformers.BertConfig(**CONFIG))
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    write(tmp_path, "config.json", config | {"architectures": ["OwnRanker"]})
    notes = " ".join(pytorch.load(identify(tmp_path)).notes)
    assert "no OwnRanker" in notes
    assert "not run: classifier.bias, classifier.weight" in notes

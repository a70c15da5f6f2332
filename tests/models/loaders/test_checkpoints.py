"""Checkpoints that are more than, or other than, a plain transformers model."""

import json

import numpy as np
import pytest
import torch
import transformers

from benchbook._core.errors import BadInput
from benchbook._models.loaders import causal, onnx_model, pytorch, torch_model
from benchbook._models.loaders.checkpoint import Checkpoint
from benchbook._models.loaders.discovery import discover
from benchbook._models.loaders.source import identify

CONFIG = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 20}


def write(folder, name, value):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(json.dumps(value))


def answer(folder, *texts):
    """What the engines compute, from the tokens that benchbook gives them."""
    model = pytorch.load(identify(folder))
    tokens = torch_model.tensors(model.pipeline.tokens(texts))
    (output,) = torch_model.arrays(model.call(model.module, tokens)).values()
    return output[0]


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("pooling", ["mean", "cls", "lasttoken", "weightedmean"])
def test_the_engines_compute_what_encode_gives(pooling, include_prompt, sentence_model):
    model, folder = sentence_model(pooling, include_prompt)
    assert np.allclose(answer(folder, "A b C"), model.encode("A b C"), atol=1e-6)
    assert len(discover(folder)) == 1


def test_a_cross_encoder_gives_what_predict_gives(sentence_model, tmp_path):
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(str(sentence_model()[1]), activation_fn=torch.nn.Tanh())
    model.save(str(tmp_path), create_model_card=False)
    assert answer(tmp_path, "a b", "c") == pytest.approx([model.predict(("a b", "c"))], abs=1e-6)
    assert pytorch.load(identify(tmp_path)).purpose.task == "score"


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("modules.json", "sentence_transformers.base.modules.dense", "own"),
        ("2_Dense/config.json", "torch.nn.modules.activation", "own"),
    ],
)
def test_a_sentence_models_own_code_is_never_run(name, old, new, sentence_model):
    _, folder = sentence_model()
    (folder / name).write_text((folder / name).read_text().replace(old, new))
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    with pytest.raises(BadInput, match="own code, which is never run"):
        answer(folder, "a")
    assert not (folder / "ran").exists()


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
    with pytest.raises(BadInput, match=said):
        answer(tmp_path, "a")


def test_a_head_that_is_not_run_is_named(tmp_path):
    model = transformers.BertForSequenceClassification(transformers.BertConfig(**CONFIG))
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    write(tmp_path, "config.json", config | {"architectures": ["OwnRanker"]})
    notes = " ".join(pytorch.load(identify(tmp_path)).notes)
    assert "no OwnRanker" in notes
    assert "not run: classifier.bias, classifier.weight" in notes


def test_a_language_model_with_missing_weights_is_refused(tmp_path):
    config = transformers.LlamaConfig(**CONFIG, intermediate_size=8)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    config.num_hidden_layers = 2
    config.save_pretrained(tmp_path)
    with pytest.raises(BadInput, match="lack 9 of its weight tensors"):
        causal.load(str(tmp_path))


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_truncated_file_is_refused(name, tmp_path):
    transformers.BertModel(transformers.BertConfig(**CONFIG)).save_pretrained(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:50])
    with pytest.raises(BadInput, match=r"is damaged|cannot load"):
        pytorch.load(identify(tmp_path))


@pytest.mark.parametrize(
    ("modules", "settings", "said"),
    [
        (3, {}, "must list types and paths"),
        ([{"type": "Transformer"}], {}, "must list types and paths"),
        ([{"type": "Transformer", "path": None}], {}, "must list types and paths"),
        ([{"type": "Transformer", "path": ""}], [], "must hold a JSON object"),
    ],
)
def test_odd_settings_of_sentence_transformers_are_refused(modules, settings, said, tmp_path):
    write(tmp_path, "modules.json", modules)
    write(tmp_path, "config_sentence_transformers.json", settings)
    with pytest.raises(BadInput, match=said):
        _ = Checkpoint(str(tmp_path), "net").sentence_class


def test_the_copy_of_an_exports_settings_stays_in_its_folder(dense, tmp_path):
    from benchbook._models.loaders.sentence_export import with_sentence_transformers

    write(dense.parent, "modules.json", [{"type": "Transformer", "path": "../elsewhere"}])
    source = identify(dense)
    work = tmp_path / "work"
    encoder = onnx_model.open_model(source, work)
    with pytest.raises(BadInput, match="a step outside its folder"):
        with_sentence_transformers(
            encoder, source, Checkpoint(str(dense.parent), "net"), work, whole=False
        )
    assert not (work / "elsewhere").exists()

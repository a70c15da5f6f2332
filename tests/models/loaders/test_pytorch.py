"""Models that come from a function or from Hugging Face."""

import json
import os

import numpy as np
import pytest
import transformers

import benchbook as bb
from benchbook._models.inputs.generated import guesses
from benchbook._models.loaders import pytorch, torch_model
from benchbook._models.loaders.source import identify
from benchbook._models.signature import Sizes

FUNCTION = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.drop = torch.nn.Linear(8, 4), torch.nn.Dropout()

    def forward(self, x, scale):
        y = self.drop(self.layer(x)) * scale
        return {"y": y, "best": [y.argmax(-1), None]}

def make():
    print("noise")
    return Net(), (torch.randn(2, 8), 3)
"""
SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}


def test_a_function_is_exported_for_samples_of_different_sizes(tmp_path, command):
    (tmp_path / "net.py").write_text(FUNCTION)
    (tmp_path / "samples").mkdir()
    for rows in (1, 5):
        np.savez(tmp_path / f"samples/{rows}", x=np.random.default_rng(0).random((rows, 8)))
    flags = ["--inputs", tmp_path / "samples", "--budget", 0.05, "--html", tmp_path / "page.html"]
    status, out, _ = command("run", f"{tmp_path}/net.py:make", *flags, "--json")
    assert status == 0, out
    assert [(r["candidate"], r["status"]) for r in json.loads(out)][:2] == [
        ("eager", "ok"),
        ("ort", "ok"),
    ]
    assert "addmm" in (tmp_path / "page.html").read_text()
    assert sorted(os.listdir(tmp_path)) == ["net.py", "page.html", "samples"]


def test_eagers_time_is_never_inductors(tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "opaque = torch.compiler.disable(lambda x: x + 1)\n"
        "make = lambda: (lambda x: opaque(x), torch.ones(2))"
    )
    (row,) = bb.run(f"{tmp_path}/net.py:make", "inductor", budget=0.02).table.itertuples()
    assert (row.status, "captured no graph" in row.message) == ("unavailable", True)


def test_a_folder_runs_without_its_own_code(tmp_path, monkeypatch):
    config = transformers.BertConfig(**SMALL, vocab_size=50, max_position_embeddings=32)
    config.auto_map = {"AutoModel": "own.Model", "AutoConfig": "own.Config"}
    transformers.BertModel(config).save_pretrained(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.setenv("CXX", "no-such-compiler")
    table = bb.run(tmp_path, ["ort", "inductor"], budget=0.05).table
    assert table["status"].tolist() == ["ok", "unavailable"]
    assert 0 < table["error"][0] < 1e-3
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"model_type": "own"}))
    with pytest.raises(ValueError, match="own code, which is never run"):
        pytorch.load(identify(tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.fixture(autouse=True)
def gradients_restored():
    with pytorch.torch.enable_grad():
        yield


@pytest.mark.parametrize(
    ("kind", "sizes", "task"),
    [
        ("roberta", SMALL | {"max_position_embeddings": 66}, "text"),
        ("t5", {"d_model": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}, "text"),
        ("vit", SMALL | {"image_size": 32, "num_channels": 1}, "vision"),
        ("clip", {"text_config": SMALL, "vision_config": SMALL}, "text and vision"),
        ("wav2vec2", SMALL | {"conv_dim": [8] * 7}, "speech"),
        ("whisper", {"d_model": 12, "max_source_positions": 20}, "speech"),
    ],
)
def test_a_config_implies_inputs_that_its_model_accepts(kind, sizes, task, tmp_path):
    config = transformers.AutoConfig.for_model(kind, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    model = pytorch.load(identify(tmp_path))
    sample = torch_model.tensors(next(guesses(model.inputs, Sizes(), model.usual)))
    assert model.task == task
    assert all(
        x.isfinite().all() for x in torch_model.flatten(model.call(model.module, sample)).values()
    )


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("def make(): return abs, (1,)", "hold no tensor"),
        (
            "import torch, types\nmake = lambda: (abs, (types.SimpleNamespace(x=torch.ones(1)),))",
            "exported as a constant",
        ),
        ("other = 1", "no function 'make'"),
        ("def make(): return 1", "a module and its inputs"),
        ("def make(): raise KeyError('weights')", "KeyError: 'weights'"),
    ],
)
def test_a_function_that_gives_no_model_is_refused(code, said, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "broken.py").write_text(code)
    with pytest.raises(ValueError, match=said):
        pytorch.load(identify(f"{tmp_path}/broken.py:make"))


def test_no_hub_gets_one_message(command, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    status, _, err = command("run", "nobody/nothing", "--engines", "ort")
    assert (status, err.count("\n")) == (2, 1)
    assert "check the id and the network" in err

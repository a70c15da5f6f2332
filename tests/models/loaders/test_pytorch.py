"""Models that come from a function or from Hugging Face."""

import json
import os

import numpy as np
import pytest
import transformers

from benchbook._core.errors import BadInput
from benchbook._models.engines import BUILT_IN
from benchbook._models.inputs.generated import generated_inputs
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


@pytest.fixture
def open_function(tmp_path, monkeypatch):
    """Open the model that some code's ``make`` returns, and later undo what that does to sys."""
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    monkeypatch.syspath_prepend(tmp_path)

    def open_code(code):
        (tmp_path / "users_code.py").write_text(f"import torch\n{code}")
        return pytorch.open_model(identify(f"{tmp_path}/users_code.py:make"), tmp_path)

    return open_code


def test_a_function_is_exported_for_samples_of_different_sizes(tmp_path, rows):
    (tmp_path / "net.py").write_text(FUNCTION)
    (tmp_path / "samples").mkdir()
    for batch in (1, 5):
        np.savez(tmp_path / f"samples/{batch}", x=np.random.default_rng(0).random((batch, 8)))
    flags = ["--inputs", tmp_path / "samples", "--html", tmp_path / "page.html"]
    eager, ort = rows(f"{tmp_path}/net.py:make", *flags)[:2]
    assert (eager["candidate"], eager["status"]) == ("eager", "ok")
    assert (ort["candidate"], ort["status"]) == ("ort", "ok")
    assert "addmm" in (tmp_path / "page.html").read_text()
    assert sorted(os.listdir(tmp_path)) == ["net.py", "page.html", "samples"]


def test_a_folder_is_loaded_and_exported_without_its_own_code(tmp_path):
    config = transformers.BertConfig(**SMALL, vocab_size=50, max_position_embeddings=32)
    config.auto_map = {"AutoModel": "own.Model", "AutoConfig": "own.Config"}
    transformers.BertModel(config).save_pretrained(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")

    model = pytorch.open_model(identify(tmp_path), tmp_path)
    sample = next(generated_inputs(model.inputs, Sizes(), model.usual_sizes))
    expected = list(model.run(sample).values())
    model.export([sample], tmp_path / "model.onnx")
    for engine, path in [("ort", tmp_path / "model.onnx"), ("eager", model.path)]:
        outputs = BUILT_IN[engine].load(str(path), 1)(sample)
        for got, right in zip(outputs, expected, strict=True):
            assert got == pytest.approx(right, abs=1e-4)

    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"model_type": "own"}))
    with pytest.raises(BadInput, match="own code, which is never run"):
        pytorch.load(identify(tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("kind", "sizes", "modality"),
    [
        ("roberta", SMALL | {"max_position_embeddings": 66}, "text"),
        ("t5", {"d_model": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}, "text"),
        ("vit", SMALL | {"image_size": 32, "num_channels": 1}, "vision"),
        ("clip", {"text_config": SMALL, "vision_config": SMALL}, "text and vision"),
        ("wav2vec2", SMALL | {"conv_dim": [8] * 7}, "speech"),
        ("whisper", {"d_model": 12, "max_source_positions": 20}, "speech"),
    ],
)
def test_a_config_implies_inputs_that_its_model_accepts(kind, sizes, modality, tmp_path):
    config = transformers.AutoConfig.for_model(kind, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    model = pytorch.load(identify(tmp_path))
    sample = torch_model.tensors(next(generated_inputs(model.inputs, Sizes(), model.usual_sizes)))
    assert model.modality == modality
    assert all(
        x.isfinite().all() for x in torch_model.flatten(model.call(model.module, sample)).values()
    )


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("def make(): return abs, (1,)", "hold no tensor"),
        (
            "import types\nmake = lambda: (abs, (types.SimpleNamespace(x=torch.ones(1)),))",
            "exported as a constant",
        ),
        ("other = 1", "no function 'make'"),
        ("def make(): return 1", "a module and its inputs"),
        ("def make(): raise KeyError('weights')", "KeyError: 'weights'"),
        ("raise SystemExit(1)", "SystemExit"),
        ("def make(:", "SyntaxError"),
        ("make = lambda: (torch.nn.ReLU, torch.ones(1))", "missing 1 required"),
        ("make = lambda: (torch.nn.LazyLinear(2), torch.ones(1))", "uninitialized parameter"),
        ("make = lambda: (torch.nn.Linear(1, 1, device='meta'), torch.ones(1))", "meta tensor"),
        ("make = lambda: (abs, torch.ones(1).to_sparse())", "cannot become a NumPy array"),
        ("make = lambda: (abs, torch.ones(1, device='meta'))", "cannot become a NumPy array"),
    ],
)
def test_a_function_that_gives_no_model_is_refused(code, said, open_function):
    with pytest.raises(BadInput, match=said):
        open_function(code)


def test_a_module_whose_train_returns_nothing_is_set_for_inference(open_function):
    model = open_function(
        "class Net(torch.nn.Dropout):\n"
        "    def train(self, mode=True): super().train(mode)\n"
        "make = lambda: (Net(), torch.ones(99))"
    )
    assert model.run({"input": np.ones(99, "f")})["output"].all()


def test_a_model_that_runs_only_once_is_refused(open_function):
    model = open_function("once = [1]\nmake = lambda: (lambda x: x * once.pop(), torch.ones(1))")
    sample = {"x": np.ones(1, "f")}
    model.run(sample)
    with pytest.raises(BadInput, match=r"fails on a second call.*IndexError"):
        model.traits(sample)


def test_no_hub_gets_one_message(command, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    status, _, err = command("run", "nobody/nothing", "--engines", "ort")
    assert (status, err.count("\n")) == (2, 1)
    assert "check the id and the network" in err

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import time
import venv
from pathlib import Path

import matplotlib
import numpy as np
import psutil
import pytest
from hypothesis import settings

import benchbook as bb

PROSE = Path(bb.__file__).parent / "_models/generate/prose.txt"
SMALL = {
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 96,
    "initializer_range": 0.1,  # So that attention and positions matter to the logits.
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 0,
}
QUICK = ("--budget", "0.02", "--processes", "1")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "whole: runs a whole study, installs or downloads")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BENCHBOOK_CACHE", str(folder))
    return folder


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def eventually():
    def wait(condition, seconds=30):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.02)

    return wait


@pytest.fixture
def gone():
    def check(pid):
        try:
            return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return check


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    from benchbook._ort.providers import is_real_device

    if request.param == "cuda" and not os.environ.get("BENCHBOOK_REQUIRE_CUDA"):
        import torch

        if not (torch.cuda.is_available() and is_real_device("cuda")):
            pytest.skip("needs an NVIDIA GPU")
    return request.param


@pytest.fixture(scope="session")
def corpus():
    if not os.environ.get("BENCHBOOK_CORPUS"):
        pytest.skip("BENCHBOOK_CORPUS names no folder of real files")
    return Path(os.environ["BENCHBOOK_CORPUS"])


@pytest.fixture
def write_model(tmp_path):
    """Save a graph in ONNX's text form, with arrays as its weights."""
    import onnx.parser

    def write(graph, name="model.onnx", **weights):
        header = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3, "custom" : 1]>'
        model = onnx.parser.parse_model(f"{header} g {graph}")
        for key, values in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), key))
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture
def dense(write_model):
    weights = np.random.default_rng(0).standard_normal((64, 64))
    graph = "(float[batch, 64] x) => (float[batch, 64] y) { h = MatMul(x, w) y = Relu(h) }"
    return write_model(graph, "dense/net.onnx", w=weights)


@pytest.fixture
def command(capsys):
    """Run benchbook's command, and return its status, output and errors."""
    from benchbook._cli.main import main

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        # On a slow machine, any command may last long enough to report its progress.
        return status, out, re.sub(r"(?m)^\w+ \d+:\d\d still .*\n", "", err)

    return run


@pytest.fixture
def rows(command):
    def run(*arguments, status=0):
        found, out, err = command("run", *QUICK, *arguments, "--json")
        assert found == status, out + err
        return json.loads(out, parse_constant=pytest.fail)

    return run


@pytest.fixture
def refusal(command):
    def run(*arguments):
        status, out, err = command("run", *QUICK, *arguments)
        assert (status, out, err.count("\n")) == (2, "", 1), err
        return err

    return run


@pytest.fixture
def steps_in_process(monkeypatch):
    """Have the model commands load, export and convert models in this process."""
    stand_in = runpy.run_path(str(Path(__file__).parent / "stand_ins/in_process.py"))
    monkeypatch.setattr(
        "benchbook._models.workspace.Workspace.worker", lambda *_: stand_in["InProcessWorker"]()
    )
    # Loading a user's function changes these.
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("sys.dont_write_bytecode", sys.dont_write_bytecode)


@pytest.fixture
def in_workers(tmp_path_factory, monkeypatch):
    """Have every new interpreter run some code as it starts."""

    def run(code):
        (folder := tmp_path_factory.mktemp("site")).joinpath("sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)

    return run


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """Make a virtual environment that has only the given packages, and return its interpreter."""

    def make(*packages):
        venv.create(folder := tmp_path_factory.mktemp("environment"), symlinks=os.name == "posix")
        python = folder / ("bin/python" if os.name == "posix" else "Scripts/python.exe")
        install = ["--python", python, "install", "-q", "--no-compile", *packages]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
        return python

    return make


@pytest.fixture(scope="session")
def language_model(tmp_path_factory):
    """Save a small model of a real architecture, as the hub has them: in bfloat16."""
    import tokenizers
    import torch
    import transformers

    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train([str(PROSE)], 300, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(trained.to_str()), eos_token="<|endoftext|>"
    )

    def save(kind="llama", **changes):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **SMALL | changes)
        model = transformers.AutoModelForCausalLM.from_config(config)
        with torch.no_grad():
            for weight in (weight for weight in model.parameters() if weight.ndim == 1):
                weight.add_(0.2 * torch.randn_like(weight))
        folder = tmp_path_factory.mktemp(kind)
        for part in (model.bfloat16(), tokenizer):
            part.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="session")
def llama(language_model):
    return language_model(num_key_value_heads=2, tie_word_embeddings=True)


@pytest.fixture
def sentence_model(tmp_path_factory):
    """Save a sentence-transformers model with every setting that changes its answer."""
    import torch
    import transformers
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    def save(pooling="mean", include_prompt=True):
        torch.manual_seed(0)
        encoder, folder = tmp_path_factory.mktemp("encoder"), tmp_path_factory.mktemp("sentences")
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefABCDEF"]
        vocabulary = {word: number for number, word in enumerate(words)}
        transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(encoder)
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.BertConfig(**sizes, vocab_size=len(words), initializer_range=0.5)
        transformers.BertModel(config).save_pretrained(encoder)
        steps = [
            modules.Transformer(str(encoder), max_seq_length=12, do_lower_case=True),
            modules.Pooling(16, pooling, include_prompt=include_prompt),
            modules.Dense(16, 8),
            modules.Normalize(),
        ]
        prompts = {"prompts": {"query": "f e "}, "default_prompt_name": "query"}
        SentenceTransformer(modules=steps, truncate_dim=6, **prompts).save(
            str(folder), create_model_card=False
        )
        settings = json.loads((folder / "sentence_bert_config.json").read_text())
        settings["do_lower_case"] = True
        (folder / "sentence_bert_config.json").write_text(json.dumps(settings))
        return SentenceTransformer(str(folder)), folder

    return save

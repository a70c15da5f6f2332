"""The manual's snippets and commands, run as they are written, but briefly."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, *MANUAL]
# The wheel's test runs the bundled gallery.
BUNDLED_GALLERY = "benchbook gallery -o site"
BRIEFLY = ["--budget", 0.05, "--processes", 1]
EXTRA_OPTIONS = {
    "run": BRIEFLY,
    "funnel": ["--budget", 0.05],
    "tune": ["--budget", 0.05, "--engines", "ort", "--threads", 1],
    "generate": [*BRIEFLY, "--engines", "ort", "--prompt-tokens", 8],
}
WORDS = list("abcdefghij")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """The arguments of each of a page's benchbook commands."""
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    lines = [line for line in lines if line.startswith("benchbook ") and line != BUNDLED_GALLERY]
    listed = [shlex.split(line, comments=True)[1:] for line in lines]
    if page == README:  # What it repeats from the manual is run with that page.
        return [arguments for arguments in listed if not starts_a_command_of_the_manual(arguments)]
    return listed


def starts_a_command_of_the_manual(arguments):
    in_manual = [other for page in MANUAL for other in commands(page)]
    return any(other[: len(arguments)] == arguments for other in in_manual)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, llama):
    """A folder with the files that the manual names. A small model stands in for each download."""
    folder = tmp_path_factory.mktemp("manual")
    np.savez(folder / "samples.npz", x=np.random.default_rng(0).random((20, 64)))
    (folder / "reviews.txt").write_text("\n".join(WORDS))
    rows = [f"{word} a,{number % 2}" for number, word in enumerate(WORDS)]
    (folder / "reviews.csv").write_text("\n".join(["text,label", *rows]))
    (folder / "my_studies").mkdir()
    (folder / "my_studies/plot_product.py").write_text("print(6 * 7)")
    for name in ("one.json", "two.json"):
        shutil.copy(ROOT / "tests/core/format_1.json", folder / name)

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    tokenizer = transformers.BertTokenizer({word: n for n, word in enumerate(vocabulary)})
    config = transformers.DistilBertConfig(dim=8, n_layers=1, n_heads=1, hidden_dim=8)
    model = transformers.DistilBertForSequenceClassification(config)
    for ending in ("", "-finetuned-sst-2-english"):
        model.save_pretrained(folder / f"distilbert/distilbert-base-uncased{ending}")
        tokenizer.save_pretrained(folder / f"distilbert/distilbert-base-uncased{ending}")
    shutil.copytree(llama, folder / "HuggingFaceTB/SmolLM2-135M-Instruct")
    return folder


@pytest.fixture
def readers_folder(stand_ins, dense, tmp_path, monkeypatch):
    """Work in a copy of the stand-ins. All the pages share one cache of conversions."""
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "reader"))
    monkeypatch.setenv("BENCHBOOK_CACHE", str(stand_ins.with_name(f"{stand_ins.name}-cache")))
    monkeypatch.setenv("CXX", "no-such-compiler")
    shutil.copy(dense, "model.onnx")
    quantize_dynamic(onnx.load(dense), "quantized.onnx")
    shutil.copytree(dense.parent, "models")
    for name in ("old", "new"):
        Path(name).symlink_to(sys.prefix)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BENCHBOOK_QUICK", "1")
    code = "\n".join(blocks(page, "python"))
    try:
        exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
    finally:
        torch.compiler.reset()


@pytest.mark.usefixtures("readers_folder", "steps_in_process")
@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.name)
def test_the_commands_run(page, command):
    for arguments in commands(page):
        status, out, err = command(*arguments, *EXTRA_OPTIONS.get(arguments[0], []))
        # With one short process for each, the variance between processes can trip a gate.
        assert status == 0 or "beyond the 3% allowed" in err, out + err

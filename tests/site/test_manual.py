"""The manual's snippets and commands, run as they are written."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import transformers
from onnxruntime.quantization import quantize_dynamic

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    # The wheel's test runs the bundled gallery.
    lines = [line for line in lines if line != "benchbook gallery -o site"]
    lines = [line for line in lines if line.startswith("benchbook ")]
    found = [shlex.split(line, comments=True)[1:] for line in lines]
    if page.name != "README.md":
        return found
    # The README repeats some of the manual's commands, which are run with their own pages.
    elsewhere = [each for other in PAGES[1:] for each in commands(other)]
    return [each for each in found if all(other[: len(each)] != each for other in elsewhere)]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_snippets_run(page, tmp_path):
    code = "import benchbook, warnings; warnings.simplefilter('error', benchbook.ResultWarning)\n"
    code += "\n".join(blocks(page, "python"))
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.name)
def test_the_commands_run(page, dense, llama, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CXX", "no-such-compiler")
    shutil.copy(dense, "model.onnx")
    quantize_dynamic(onnx.load(dense), "quantized.onnx")
    shutil.copytree(dense.parent, "models")
    np.savez("samples.npz", x=np.random.default_rng(0).random((20, 64)))
    Path("my_studies").mkdir()
    Path("my_studies/plot_product.py").write_text("print(6 * 7)")
    for name in ("old", "new"):
        Path(name).symlink_to(sys.prefix)
    # A small model in a folder of that name stands in for the download.
    config = transformers.DistilBertConfig(dim=8, n_layers=1, n_heads=1, hidden_dim=8)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghij"]
    Path("reviews.txt").write_text("\n".join(words[5:]))
    for name in ("", "-finetuned-sst-2-english"):
        tokenizer = transformers.BertTokenizer({word: n for n, word in enumerate(words)})
        for part in (transformers.DistilBertModel(config), tokenizer):
            part.save_pretrained(f"distilbert/distilbert-base-uncased{name}")
    brief = {"run": ["--budget", 0.05, "--processes", 1], "funnel": ["--budget", 0.05]}
    brief["tune"] = ["--budget", 0.05, "--engines", "ort", "--threads", 1]
    shutil.copytree(llama, "HuggingFaceTB/SmolLM2-135M-Instruct")
    brief["generate"] = [*brief["run"], "--engines", "eager", "--prompt-tokens", 8]
    for name in ("one.json", "two.json"):
        shutil.copy(ROOT / "tests/core/format_1.json", name)
    for arguments in commands(page):
        status, out, err = command(*arguments, *brief.get(arguments[0], []))
        # One short process for each can trip a gate by its luck.
        assert status == 0 or "beyond the 3% allowed" in err, out + err

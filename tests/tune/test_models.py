"""Texts and images, from the user's file to predict.py, and each engine's part of that."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import benchbook as bb

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnop"]


@pytest.fixture
def reranker(tmp_path):
    config = transformers.BertConfig(
        **SMALL, vocab_size=21, max_position_embeddings=24, num_labels=1, initializer_range=0.5
    )
    model = transformers.BertForSequenceClassification(config).eval()
    model.save_pretrained(tmp_path / "model")
    return model, transformers.BertTokenizer({word: n for n, word in enumerate(WORDS)})


@pytest.fixture
def winner(monkeypatch):
    """Ship the last engine that is named, however slow it is on so small a model."""

    def ranking(search, final):
        search.bench.evaluate(trial := search.trials[-1])
        search.finalists.append(trial)
        final.candidates[:] = search.bench.final([search.trials[0], trial]).candidates
        return [trial]

    monkeypatch.setattr("benchbook._tune.search.Search._follow_leads", lambda _: None)
    monkeypatch.setattr("benchbook._tune.tune._ranking", ranking)


def test_pairs_of_any_length_give_the_models_own_scores(reranker, tuned, predict, rows, tmp_path):
    model, tokenizer = reranker
    tokenizer.save_pretrained(tmp_path / "model")
    lines = ["query;passage", *(f"a b;{word} c d" for word in WORDS[5:]), "a b;A c d"]
    (tmp_path / "pairs.csv").write_text("\n".join(lines))
    chosen, _ = tuned(tmp_path / "model", "--inputs", tmp_path / "pairs.csv", "--engines", "ort")
    assert (chosen["samples"], chosen["agreement"]) == (8, 1)
    assert "orders of pairs" in repr(bb.load(tmp_path / "fast/result.json"))
    pairs = [("a", "b"), ("c d", "e f " * 30)]
    for pair, score in zip(
        pairs, predict(pairs, ["benchbook", "torch", "transformers"]), strict=True
    ):
        tokens = tokenizer(*pair, truncation=True, max_length=24, return_tensors="pt")
        assert score == pytest.approx(model(**tokens).logits[0].tolist(), abs=1e-3)
    assert rows(tmp_path / "fast", "--inputs", tmp_path / "pairs.csv")[0]["status"] == "ok"


def test_a_model_with_no_tokenizer_refuses_texts(reranker, refusal, tmp_path):
    (tmp_path / "texts.txt").write_text("a b")
    assert "has no tokenizer" in refusal(tmp_path / "model", "--inputs", tmp_path / "texts.txt")


def test_with_no_inputs_a_text_model_still_takes_texts(reranker, tuned, predict, winner, tmp_path):
    model, tokenizer = reranker
    tokenizer.save_pretrained(tmp_path / "model")
    assert tuned(tmp_path / "model", "--engines", "eager")[0]["candidate"] == "eager"
    expected = model(**tokenizer("a b", return_tensors="pt")).logits[0].tolist()
    assert predict(["a b"], ["benchbook", "transformers"])[0] == pytest.approx(expected, abs=1e-3)


def test_images_of_any_mode_give_the_models_own_scores(tuned, predict, refusal, tmp_path):
    config = transformers.ViTConfig(**SMALL, image_size=32, initializer_range=0.2)
    model = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    for part in (model, processor):
        part.save_pretrained(tmp_path / "model")
    (folder := tmp_path / "photos").mkdir()
    for n, mode in enumerate(["RGB", "L", "RGBA", "P"] * 2):
        noise = np.random.default_rng(n).integers(0, 256, (40 + n, 50, 3), np.uint8)
        Image.fromarray(noise).convert(mode).save(folder / f"{n}.png")
    tuned(tmp_path / "model", "--inputs", folder, "--engines", "ort")
    pixels = processor(Image.open(folder / "1.png").convert("RGB"), return_tensors="pt")
    with torch.no_grad():
        expected = model(**pixels).logits[0].tolist()
    assert predict([str(folder / "1.png")])[0] == pytest.approx(expected, abs=1e-3)
    (folder / "4.png").write_bytes((folder / "4.png").read_bytes()[:900])
    assert "4.png cannot be read" in refusal(tmp_path / "model", "--inputs", folder)


@pytest.mark.parametrize("engine", ["openvino", "openvino-bf16", "eager-bf16"])
def test_an_engine_ships_without_benchbook(engine, tuned, predict, winner, tmp_path):
    if "bf16" in engine and not any("bf16" in name for name in bb.machine().features):
        pytest.skip("needs a CPU with bfloat16")
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "def make():\n"
        "    torch.nn.init.ones_((layer := torch.nn.Linear(64, 64, False)).weight)\n"
        "    return layer, torch.randn(2, 64)"
    )
    assert tuned(f"{tmp_path}/net.py:make", "--engines", engine)[0]["candidate"] == engine
    (tmp_path / "net.py").unlink()
    absent = ["benchbook", "onnxruntime"] + ["torch"] * ("eager" not in engine)
    assert np.array_equal(predict([{"input": np.ones((2, 64))}], absent), np.full((1, 2, 64), 64))

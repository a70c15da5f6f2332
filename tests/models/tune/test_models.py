"""Texts and images, from the user's file to predict.py, and each engine's part of that."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import benchbook as bb

pytestmark = pytest.mark.usefixtures("steps_in_process")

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


def test_pairs_of_any_length_give_the_models_own_scores(reranker, tuned, predict, rows, tmp_path):
    model, tokenizer = reranker
    tokenizer.save_pretrained(tmp_path / "model")
    lines = ["query;passage", *(f"a b;{word} c d" for word in WORDS[5:]), "a b;A c d"]
    (tmp_path / "pairs.csv").write_text("\n".join(lines))
    flags = ("--inputs", tmp_path / "pairs.csv", "--engines", "ort", "--task", "score")
    chosen, _ = tuned(tmp_path / "model", *flags)
    assert (chosen["samples"], chosen["agreement"]) == (8, 1)
    assert "orders of pairs" in repr(bb.load(tmp_path / "fast/result.json"))
    pairs = [("a", "b"), ("c d", "e f " * 30)]
    for pair, score in zip(
        pairs, predict(pairs, ["benchbook", "torch", "transformers"]), strict=True
    ):
        tokens = tokenizer(*pair, truncation=True, max_length=24, return_tensors="pt")
        assert score == pytest.approx(model(**tokens).logits[0].tolist(), abs=1e-3)
    assert rows(tmp_path / "fast", "--inputs", tmp_path / "pairs.csv")[0]["status"] == "ok"


@pytest.mark.parametrize("exported", [False, True])
def test_a_sentence_model_ships_what_encode_gives(
    exported, sentence_model, tuned, predict, tmp_path
):
    model, folder = sentence_model(include_prompt=False)
    if exported:  # The folder then has the encoder only as an ONNX file, as some on the hub do.
        ids = torch.ones(1, 9, dtype=int)
        example = {"input_ids": ids, "attention_mask": ids.clone(), "token_type_ids": 0 * ids}
        (folder / "onnx").mkdir()
        torch.onnx.export(
            model[0].model,
            f=folder / "onnx/model.onnx",
            kwargs=example,
            dynamic_shapes={name: {1: torch.export.Dim.DYNAMIC} for name in example},
            output_names=["last_hidden_state", "pooler_output"],
            verbose=False,
        )
        (folder / "model.safetensors").unlink()
        shutil.rmtree(folder / "3_Normalize")
    (tmp_path / "texts.txt").write_text("a b c\nd e\n")
    given = folder / "onnx/model.onnx" if exported else folder
    tuned(given, "--inputs", tmp_path / "texts.txt", "--engines", "ort")
    texts = ["A b C", "a b c d e f " * 9]
    got = predict(texts, ["benchbook", "torch", "transformers"])
    assert np.allclose(got, model.encode(texts), atol=1e-5)
    for path in (tmp_path / "fast").glob("*.*"):  # The exporter notes the paths of the code.
        assert transformers.__path__[0].encode() not in path.read_bytes(), path


def test_an_export_that_is_wrong_for_a_long_text_is_refused(reranker, command, tmp_path):
    sizes = {"block_size": 4, "num_random_blocks": 1, "max_position_embeddings": 64}
    config = transformers.BigBirdConfig(
        **SMALL | sizes | {"num_hidden_layers": 2}, vocab_size=21, initializer_range=0.5
    )
    for part in (transformers.BigBirdForSequenceClassification(config), reranker[1]):
        part.save_pretrained(tmp_path / "bird")
    (tmp_path / "texts.txt").write_text("a b c\nd e f g h\n")
    flags = ("--inputs", tmp_path / "texts.txt", "-o", tmp_path / "fast")
    status, _, err = command("tune", tmp_path / "bird", *flags)
    assert (status, "for a text of 64 tokens, its answer differs" in err) == (2, True), err
    assert not (tmp_path / "fast").exists()


def test_the_folder_gives_every_output_and_holds_no_samples_text(write_model, predict, tmp_path):
    texts = [f"Patient {n} has a private complaint" for n in range(20)]
    graph = f"""(string[1] text) => (float[1, 8] logits, float[1, 64] row) {{
        n = ai.onnx.ml.LabelEncoder<
            keys_strings = {json.dumps(texts)}, values_int64s = {[*range(20)]}, default_int64 = 0
        >(text)
        row = Gather(table, n) far = Add(row, offset) logits = MatMul(far, w) }}"""
    table, w = np.random.default_rng(0).normal(size=(2, 64, 64))
    w[0] = 0
    model = write_model(graph, table=table, w=w[:, :8], offset=1000 * np.eye(64)[0])
    (tmp_path / "notes.txt").write_text("\n".join(texts))
    options = {"engines": "ort-int8", "budget": 0.1, "threads": 1, "html": tmp_path / "fast/a.html"}
    result = bb.tune(model, inputs=tmp_path / "notes.txt", output=tmp_path / "fast", **options)
    assert any(change.text in texts for t in result._record.trials for change in t.changes)
    for name in ("result.json", "predict.py", "a.html"):
        assert "complaint" not in (tmp_path / "fast" / name).read_text()
    (answer,) = predict(texts[3:4])
    assert np.allclose(answer["row"], table[3])
    assert np.allclose(answer["logits"], table[3] @ w[:, :8], atol=1e-4)


@pytest.mark.parametrize("count", [1, 3])
def test_the_folder_holds_no_value_of_a_scalar_sample(write_model, tmp_path, count):
    model = write_model("(float salary) => (float y) { y = Abs(salary) }")
    np.savez(tmp_path / "x.npz", salary=np.float32([73519, 2, 3])[:count])
    bb.tune(model, inputs=tmp_path / "x.npz", output=tmp_path / "fast", engines="ort", budget=0.02)
    assert "73519.0" not in (tmp_path / "fast/result.json").read_text()


def test_a_model_with_no_tokenizer_refuses_texts(reranker, refusal, tmp_path):
    (tmp_path / "texts.txt").write_text("a b")
    assert "has no tokenizer" in refusal(tmp_path / "model", "--inputs", tmp_path / "texts.txt")


def test_with_no_inputs_a_text_model_still_takes_texts(reranker, ship, predict, tmp_path):
    model, tokenizer = reranker
    tokenizer.save_pretrained(tmp_path / "model")
    ship(tmp_path / "model", "eager")
    expected = model(**tokenizer("a b", return_tensors="pt")).logits[0].tolist()
    with zipfile.ZipFile(tmp_path / "fast/model.pt2") as program:
        paths = transformers.__path__[0].encode()
        assert not any(paths in program.read(name) for name in program.namelist())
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


@pytest.mark.parametrize("engine", ["openvino", "openvino-int8", "openvino-bf16", "eager-bf16"])
def test_an_engine_ships_without_benchbook(engine, ship, predict, tmp_path):
    if "bf16" in engine and not any("bf16" in name for name in bb.machine().features):
        pytest.skip("needs a CPU with bfloat16")
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "def make():\n"
        "    torch.nn.init.ones_((layer := torch.nn.Linear(64, 64, False)).weight)\n"
        "    return layer, torch.randn(2, 64)"
    )
    ship(f"{tmp_path}/net.py:make", engine)
    (tmp_path / "net.py").unlink()
    absent = ["benchbook", "onnxruntime"] + ["torch"] * ("eager" not in engine)
    (answer,) = predict([{"input": np.ones((2, 64))}], [*absent, "nncf"])
    assert answer == pytest.approx(np.full((2, 64), 64), rel=0.01 if "int8" in engine else 0)

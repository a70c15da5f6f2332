"""The search with true labels, and the labels that its folder gives."""

import runpy

import numpy as np
import pytest
import torch
import transformers

import benchbook as bb
from benchbook._models.tune.split import halves

pytestmark = pytest.mark.usefixtures("steps_in_process")

INT8 = ("--engines", "ort,ort-int8", "--task", "labels")


@pytest.fixture
def close_calls(write_model, tmp_path):
    """Far faster in int8, which cannot see the small lead that class 1 has in some samples."""
    width = 1536
    body = " ".join(f"h{n + 1} = MatMul(h{n}, w{n})" for n in range(4))
    graph = f"(float[n, {width}] h0) => (float[n, 4] logits) {{ {body} logits = MatMul(h4, head) }}"
    weights = {f"w{n}": np.eye(width) for n in range(4)} | {"head": np.eye(width, 4)}
    classes = np.arange(120) % 4
    x = np.eye(width)[classes]
    x[:, 9] = np.linspace(0, 0.5, len(x))  # So that no two are the same.
    search, held_out = halves([1] * len(x), queries=None)
    close = [n for half in (search, held_out) for n in [n for n in half if classes[n] == 1][:3]]
    x[close, 0] = 0.9999

    def write(label_of_close_calls):
        classes[close] = label_of_close_calls
        np.savez(tmp_path / "x.npz", h0=x, y=classes)
        return write_model(graph, "model/net.onnx", **weights), "--inputs", tmp_path / "x.npz"

    return write


def test_answers_that_int8_corrects_are_no_damage(close_calls, tuned, browser, tmp_path):
    page_path = tmp_path / "page.html"
    chosen, rows = tuned(*close_calls(0), *INT8, "--labels", "y", "--html", page_path)
    assert (chosen["candidate"], chosen["agreement"]) == ("ort-int8", 0.95)
    assert (chosen["score"], chosen["fixed"], chosen["broken"]) == (1, 3, 0)
    assert chosen["score_change_low"] < 0 < chosen["score_change"] == pytest.approx(0.05)
    assert (rows["ort"]["score"], rows["ort"]["score_change"]) == (0.95, 0)
    result = bb.load(tmp_path / "fast/result.json")
    assert result._rows() == list(rows.values())
    assert list(result.changes["effect"]) == ["fixed"] * 6
    for said in ("1.0000 against the float model's 0.9500", "fixes 3 answers and breaks 0"):
        assert said in result.summary()
    assert "too few to tell whether it truly keeps 99%" in result.summary()
    page = browser.new_page()
    page.goto(page_path.as_uri())
    assert page.inner_text(".bb-finding") == result.summary()


def test_a_file_that_loses_too_much_accuracy_is_not_shipped(
    close_calls, tuned, monkeypatch, tmp_path
):
    monkeypatch.setattr("benchbook._models.tune.search._next_layer_count", lambda *_: None)
    chosen, rows = tuned(*close_calls(1), *INT8, "--labels", "y", "--keep", 96)
    assert (chosen["candidate"], rows["ort-int8"]["broken"]) == ("ort", 3)
    assert "0.9500 against the float model's 1.0000 in the held" in rows["ort-int8"]["message"]
    summary = bb.load(tmp_path / "fast/result.json").summary()
    assert "keeps 96% of its accuracy" in summary
    assert "a lower --keep may admit it" in summary


def test_a_pair_stays_in_one_half_and_predict_takes_single_texts(
    sentence_model, tuned, predict, command, tmp_path
):
    model, folder = sentence_model()
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice([*"abcdef"], 2 + n % 7)) for n in range(24)]
    pairs = [(texts[n], texts[n + 1]) for n in range(23)] + [(texts[0], texts[1])]
    lines = [f"{a},{b},{model.similarity(*model.encode([a, b])).item()}" for a, b in pairs]
    (tmp_path / "pairs.csv").write_text("\n".join(["sentence1,sentence2,score", *lines]))
    flags = ("--inputs", tmp_path / "pairs.csv", "--labels", "score", "--engines", "ort")
    chosen, _ = tuned(folder, *flags, "--throughput")
    assert (chosen["score"], chosen["samples"]) == (pytest.approx(1), 22)
    assert "on 11 held-out pairs" in bb.load(tmp_path / "fast/result.json").summary()
    assert np.allclose(predict(texts), model.encode(texts), atol=1e-5)
    status, _, err = command("tune", folder, *flags, "--column", "sentence1", "-o", tmp_path / "a")
    assert (status, "giving --column twice" in err) == (2, True)


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_classify_gives_what_the_pipeline_of_transformers_gives(problem, ship, command, tmp_path):
    torch.manual_seed(0)
    names = {0: "good", 1: 'ba"d\n', 2: "mediocre"}
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(
        **sizes, vocab_size=9, initializer_range=0.5, id2label=names, problem_type=problem
    )
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcd"]
    tokenizer = transformers.BertTokenizer({word: n for n, word in enumerate(words)})
    for part in (transformers.BertForSequenceClassification(config), tokenizer):
        part.save_pretrained(tmp_path / "model")
    folder = ship(tmp_path / "model", "ort")
    assert transformers.AutoConfig.from_pretrained(folder).id2label == names

    texts = ["a b", "c", "d d a b c"]
    pipeline = transformers.pipeline("text-classification", tmp_path / "model", top_k=None)
    classified = runpy.run_path(str(folder / "predict.py"))["classify"](texts)
    for got, ranked in zip(classified, pipeline(texts), strict=True):
        expected = [tag for tag in ranked if tag["score"] > 0.5] if problem else ranked[:1]
        by_label = {tag["label"]: tag["score"] for tag in (got if problem else [got])}
        assert by_label == pytest.approx({tag["label"]: tag["score"] for tag in expected}, abs=1e-4)

    (tmp_path / "x.csv").write_text("text,label\na b,good\nc d,great\n")
    flags = ("--inputs", tmp_path / "x.csv", "--labels", "label", "-o", tmp_path / "other")
    if not problem:
        status, _, err = command("tune", tmp_path / "model", *flags)
        assert (status, "row 3: the model does not know the label 'great'" in err) == (2, True)

"""Batches, from the export to predict.py."""

import numpy as np
import onnx
import pytest
import torch
import transformers

import benchbook as bb

pytestmark = pytest.mark.usefixtures("steps_in_process")


def test_predict_sorts_and_pads_and_gives_each_text_its_own_tokens(tuned, predict, tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(
        **sizes, vocab_size=9, max_position_embeddings=24, initializer_range=0.5
    )
    model = transformers.BertForTokenClassification(config).eval()
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcd"]
    tokenizer = transformers.BertTokenizer({word: n for n, word in enumerate(words)})
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice([*"abcd"], random.integers(3, 12))) for _ in range(27)]
    (tmp_path / "texts.txt").write_text("\n".join(texts))

    flags = ("--inputs", tmp_path / "texts.txt", "--engines", "ort", "--throughput")
    chosen, rows = tuned(tmp_path / "model", *flags)
    assert (chosen["batch"], rows.keys()) == (8, {"ort, batch 8", "ort, batch 1"})
    for row in rows.values():
        assert row["samples_per_s"] == pytest.approx(row["batch"] / row["median_s"])
        assert row["speedup"] == pytest.approx(row["samples_per_s"] / chosen["samples_per_s"])
    assert "samples a second" in bb.load(tmp_path / "fast/result.json").summary()

    answers = predict(texts, ["benchbook", "torch", "transformers"])
    with torch.no_grad():
        for text, answer in zip(texts, answers, strict=True):
            expected = model(**tokenizer(text, return_tensors="pt")).logits[0].numpy()
            assert answer == pytest.approx(expected, abs=1e-3)
    assert predict([]) == []
    graph = onnx.load(tmp_path / "fast/model.onnx").graph
    assert [value.name for value in graph.output] == ["logits"]
    for value in [*graph.input, *graph.output]:
        axes = [dim.dim_param for dim in value.type.tensor_type.shape.dim]
        assert axes[:2] == ["batch", "sequence"]


def test_int8_is_judged_in_the_batches_that_it_will_run_in(classifier, tuned, predict, monkeypatch):
    monkeypatch.setattr("benchbook._models.tune.search._next_layer_count", lambda *_: None)
    monkeypatch.setattr("benchbook._models.tune.plan._BATCH_SIZES", (32,))
    model, inputs, x = classifier
    graph = onnx.load(model)
    (offset,) = (tensor for tensor in graph.graph.initializer if tensor.name == "offset")
    offset.raw_data = bytes(len(offset.raw_data))
    onnx.save(graph, model)
    x[::20, 0] = 900  # Such a sample keeps its own label, and drowns those of its neighbours.
    np.savez(inputs, h0=x)
    flags = ("--inputs", inputs, "--engines", "ort-int8", "--task", "labels")
    assert tuned(model, *flags)[1]["ort-int8"]["agreement"] == 1
    chosen, rows = tuned(model, *flags, "--throughput")
    assert rows["ort-int8, batch 32"]["agreement"] < 0.7
    assert rows["ort-int8, batch 1"]["agreement"] == 1
    assert chosen["agreement"] == 1
    (logits,) = predict([{"h0": x}])
    assert np.array_equal(logits.argmax(1), x.argmax(1))


def test_rows_that_depend_on_each_other_are_never_batched(write_model, tuned, refusal, tmp_path):
    graph = "(float[n, 4] x) => (float[n, 4] y) { m = ReduceMean(x) y = Sub(x, m) }"
    model = write_model(graph, "model/net.onnx")
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).random((16, 4)))
    flags = ("--inputs", tmp_path / "x.npz", "--engines", "ort")
    assert tuned(model, *flags, "--throughput")[0]["batch"] == 1
    assert "cannot run these samples in batches" in refusal(model, *flags, "--batch", 2)


def test_a_model_whose_code_fixes_the_batch_is_still_shipped(tuned, predict, tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "def make():\n"
        "    return lambda x: torch.stack([2 * row for row in x]), torch.ones(1, 3)"
    )
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).random((8, 3)))
    flags = ("--inputs", tmp_path / "x.npz", "--engines", "ort", "--throughput")
    assert tuned(f"{tmp_path}/net.py:make", *flags)[0]["batch"] == 1
    assert "takes one sample at a time" in repr(bb.load(tmp_path / "fast/result.json"))
    assert predict([{"x": np.ones((1, 3))}])[0].tolist() == [[2, 2, 2]]

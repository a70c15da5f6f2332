import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

import benchbook as bb
from benchbook._core.errors import BadInput
from benchbook._core.records import CandidateRecord, ComparisonRecord, now
from benchbook._models.engines import BUILT_IN, DECODINGS
from benchbook._models.engines.ort_decoder import OrtDecoder
from benchbook._models.generate.language_model import LanguageModel
from benchbook._models.generate.page import generation_page
from benchbook._models.generate.plan import require_memory
from benchbook._models.generate.record import DecoderRecord, GenerationRecord, QualityRecord
from benchbook._models.generate.reference import ReferenceModel
from benchbook._models.generate.text import read_text
from benchbook._models.generate.variants import make_variants
from benchbook._models.loaders.source import Source, identify
from benchbook._models.workspace import temporary_workspace

pytestmark = pytest.mark.usefixtures("steps_in_process")

BRIEF = ("--prompt-tokens", 16, "--new-tokens", 4, "--budget", 0.05, "--processes", 1)
TEXT = "<b>The ferry</b> had not run since the storm, so the post came over in a fishing boat."


def test_one_table_has_speed_and_quality_for_each_engine_and_length(llama, command, tmp_path):
    (text := tmp_path / "mine.txt").write_text(TEXT)
    engines = ("--engines", "eager,ort,ort-int4,openvino,eager-cuda", "--prompt-tokens", 80)
    files = ("--inputs", text, "-o", tmp_path / "run.json", "--html", tmp_path / "page.html")
    status, out, err = command("generate", llama, *BRIEF, *engines, *files, "--json")
    assert status == 0, err
    listed = json.loads(out, parse_constant=pytest.fail)
    assert [row["prompt_tokens"] for row in listed] == [16] * 5 + [80] * 5
    eager, ort, int4, openvino, cuda = listed[:5]

    model = transformers.AutoModelForCausalLM.from_pretrained(llama, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)
    ids = tokenizer(TEXT, return_tensors="pt")["input_ids"]
    greedy = model.generate(ids[:, :24], max_new_tokens=4, do_sample=False)[0, 24:]
    result = bb.load(tmp_path / "run.json")
    for row in (eager, ort):
        assert (row["status"], row["top_token_share"]) == ("ok", 1)
        assert row["kl"] < 1e-9
        assert row["perplexity"] == pytest.approx(
            math.exp(model(ids, labels=ids).loss.item()), 1e-4
        )
        assert row["continuation"] == tokenizer.decode(greedy)
        cached = 2 * 2 * 2 * 16 * (16 + 2)
        assert row["read_bytes"] == 4 * (model.num_parameters() + cached)
        assert row["bandwidth_share"] == row["read_bytes"] * row["tokens_per_s"] / result.bandwidth
        assert row["tokens_per_s_low"] <= row["tokens_per_s"] <= row["tokens_per_s_high"]
        assert row["first_token_low_s"] <= row["first_token_s"] <= row["first_token_high_s"]
        assert row["peak_memory_bytes"] > row["size_bytes"] > 0
    assert ort["speedup"] == pytest.approx(ort["tokens_per_s"] / eager["tokens_per_s"])
    assert int4["status"] == "ok"
    assert int4["top_token_share_low"] < int4["top_token_share"] < 1
    assert int4["kl"] > 1e-3
    assert (openvino["status"], openvino["tokens_per_s"]) == ("unavailable", None)
    assert "no loop that decodes" in openvino["message"]
    assert (cuda["status"] == "ok") == torch.cuda.is_available()
    assert cuda["bandwidth_share"] is None

    assert result._rows() == listed
    assert "of float32's top tokens" in err
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;The ferry" in page
    assert "<b>The ferry" not in page


FAULTS = """
import numpy as np, onnxruntime, sys
from benchbook._models.engines.ort_decoder import OrtDecoder

load, start, step = OrtDecoder.__init__, OrtDecoder.start, OrtDecoder.step

def loading(self, path, device):
    load(self, path, device)
    self.path, self.starts = path, 0

def starting(self, tokens, room):
    self.starts += 1
    return start(self, tokens, room)

def stepping(self, token):
    if "int8" in self.path:  # Right in its check, and then it skips the work.
        return np.zeros(320, "f") if self.starts > 5 else step(self, token)
    if "int4" in self.path:
        return step(self, token) * np.nan
    self._length -= self._length == 83  # It loses its place, but only after the long prompt.
    return step(self, token)

OrtDecoder.__init__, OrtDecoder.start, OrtDecoder.step = loading, starting, stepping
"""


def test_a_wrong_cached_path_gets_no_speed(llama, in_workers, tmp_path):
    in_workers(FAULTS)
    (text := tmp_path / "mine.txt").write_text(TEXT)
    sizes = {"prompt_tokens": 81, "new_tokens": 4, "budget": 0.05, "processes": 1}
    with pytest.warns(bb.ResultWarning, match="mismatch"):
        result = bb.generate(llama, "ort,ort-int8,ort-int4", inputs=text, **sizes)
    table = result.table
    assert list(table["status"]) == ["mismatch"] * 3
    assert table[["tokens_per_s", "first_token_s", "speedup"]].isna().all(axis=None)
    causes = ("raise --tolerance", "while it was timed", "NaN")
    assert all(cause in said for cause, said in zip(causes, table["message"], strict=True))
    assert table["top_token_share"][0] == 1
    assert "Nothing was timed" in " ".join(str(result).split())
    assert "Nothing was timed" in generation_page(result)


def test_a_quantized_file_has_no_figures_if_the_float_one_is_wrong(llama, monkeypatch, tmp_path):
    step = OrtDecoder.step
    monkeypatch.setattr(OrtDecoder, "step", lambda decoder, token: step(decoder, token + 1))
    (text := tmp_path / "mine.txt").write_text(TEXT)
    row = bb.generate(llama, "ort-int8", inputs=text, prompt_tokens=81, new_tokens=4).row()
    assert (row["status"], row["top_token_share"]) == ("unavailable", None)
    assert "float32 file from the same builder is already" in row["message"]


def test_decoding_across_a_rescaling_of_positions_is_refused(language_model):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    folder = language_model("phi3", original_max_position_embeddings=24, rope_parameters=rope)
    reference = ReferenceModel(identify(folder))
    assert reference.plan(TEXT, "text", [20, 25], 4).scored.length < 24
    with pytest.raises(BadInput, match="rescales its positions after 24 tokens"):
        reference.plan(TEXT, "text", [21], 4)


SLOW_INT8 = """
import time, onnxruntime
run = onnxruntime.InferenceSession.run_with_iobinding

def slowly(session, binding):
    if "int8" in session._model_path:
        time.sleep(0.002)
    return run(session, binding)

onnxruntime.InferenceSession.run_with_iobinding = slowly
"""


def test_with_no_budget_it_times_until_the_verdicts_settle(llama, in_workers):
    in_workers(SLOW_INT8)
    result = bb.generate(llama, "ort,ort-int8", prompt_tokens=8, new_tokens=2, processes=1)
    assert result.table["verdict"][1] == "slower"
    assert result.table["rounds"].min() >= 16
    assert "the first 96 tokens of benchbook's own" in " ".join(str(result).split())


def test_a_decoder_comes_from_the_cache_until_the_weights_change(llama):
    def file(digest, checkpoint):
        model = LanguageModel(Source("folder", str(checkpoint), "llama"), digest, None, None)
        return make_variants(model, {"ort": BUILT_IN["ort"]}, {}, 0.002, workspace)[0].file

    with temporary_workspace(timeout=120) as workspace:
        assert not file("one", llama).from_cache
        cached = file("one", llama / "absent")
        assert cached.from_cache
        assert DECODINGS["ort"].load(cached.path).start([1], 2).shape == (320,)
        assert file("other", llama / "absent").status == "failed"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--prompt-tokens", 93], "holds 96; lower --prompt-tokens"),
        (["--prompt-tokens", 10**9], "beyond benchbook's limit"),
        (["--new-tokens", 0], "new_tokens must be a whole number"),
        (["--engines", "eager,llama.cpp"], "there is no engine"),
        (["--inputs", "absent.txt"], "cannot read absent.txt"),
    ],
)
def test_an_option_that_cannot_be_used_is_refused(llama, command, arguments, words):
    status, out, err = command("generate", llama, *BRIEF, *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert words in err


def test_a_model_that_is_no_decoder_is_refused(dense, tmp_path):
    with pytest.raises(ValueError, match="takes a Hugging Face id or folder"):
        bb.generate(dense)
    (tmp_path / "model.safetensors").touch()
    for config, words in [
        (transformers.BertConfig(architectures=["BertForMaskedLM"]), "not a causal language"),
        (
            transformers.LlamaConfig(architectures=["LlamaForSequenceClassification"]),
            "not a causal",
        ),
        (
            transformers.BartConfig(architectures=["BartForConditionalGeneration"]),
            "encoder-decoder",
        ),
        (transformers.ViTConfig(), "not a causal language"),
    ]:
        config.save_pretrained(tmp_path)
        with pytest.raises(BadInput, match=words):
            ReferenceModel(identify(tmp_path))


def edited(llama, folder, **changes):
    config = shutil.copytree(llama, folder / "edited") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    return config.parent


def test_a_model_too_large_for_memory_is_refused_before_its_weights_are_read(llama, tmp_path):
    folder = edited(llama, tmp_path, hidden_size=2**17, intermediate_size=2**21)
    (folder / "model.safetensors").write_bytes(b"never read")
    with pytest.raises(ValueError, match=r"cannot fit in memory: its 1,649 billion.*smaller model"):
        bb.generate(folder, prompt_tokens=8)


def test_the_refusal_names_the_engines_that_would_fit(llama):
    plan = replace(ReferenceModel(identify(llama)).plan(TEXT, "text", [8], 2), parameters=10**9)
    engines = {name: DECODINGS[name] for name in ("eager", "ort", "ort-int8", "ort-int4")}
    require_memory(plan, engines, 16 * 10**9, "big")
    with pytest.raises(BadInput, match="--engines eager,ort-int8,ort-int4 would fit"):
        require_memory(plan, engines, 10 * 10**9, "big")


def test_a_checkpoint_that_is_not_whole_is_refused(llama, tmp_path):
    reference = ReferenceModel(identify(folder := edited(llama, tmp_path, num_hidden_layers=3)))
    with pytest.raises(BadInput, match="lack 9 of its weight tensors"):
        reference.write_logits([], tmp_path / "logits")
    with pytest.raises(BadInput, match="too short"):
        reference.plan("a", "text", [8], 2)
    for file in folder.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(BadInput, match="has no tokenizer"):
        ReferenceModel(identify(folder)).plan(TEXT, "text", [8], 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_text_reads_alike_however_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "text.txt").write_bytes("Café,\r\n\r\nthen tea.\r\n".encode(encoding))
    named = None if encoding.startswith("utf-8") else encoding
    assert read_text(path, encoding=named) == "Café,\n\nthen tea."
    for content, words in [(b" \n", "holds no text"), (b"caf\xe9", "--encoding")]:
        path.write_bytes(content)
        with pytest.raises(BadInput, match=words):
            read_text(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"id": 1, "text": "Caf\\u00e9,"}\n{"id": 2, "text": "then tea."}'),
        ("a.csv", 'id,text\n1,"Café,"\n2,then tea.\n'),
    ],
)
def test_only_the_texts_of_a_table_are_scored(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read_text(tmp_path / name) == "Café,\n\nthen tea."


def made_up(**engines):
    """Each has its seconds for a token, the top tokens that it keeps of 100, and a perplexity."""
    candidates, decoders = [], {}
    for name, (seconds, tops, perplexity) in engines.items():
        samples = [[[0.5, each, 3 * each] for each in np.resize(seconds, 8).tolist()]]
        candidates.append(CandidateRecord(name, "ok", samples=samples, mix=3))
        quality = QualityRecord(tops, 100, 1 - tops / 100, perplexity)
        decoders[name] = DecoderRecord(tops < 100, quality, f"a \x1b[2J<i>{name}", [10**9], True)
    timing = ComparisonRecord(candidates, 1, bb.machine(), now(), model="made up", digest="same")
    return bb.Generation(GenerationRecord(timing, [8], 2, decoders, "Once", 10, 1e10, 10**8))


@pytest.mark.parametrize(
    ("lossy", "pick"),
    [
        ((0.01, 97, 10.1), "lossy"),
        ((0.01, 92, 10.1), "float"),  # Too few tokens to be sure of 90%.
        ((0.01, 70, 10.1), "float"),
        ((0.01, 97, 12.0), "float"),
        ((0.0499, 97, 10.1), "float"),
    ],
)
def test_the_pick_weighs_speed_and_quality(lossy, pick):
    result = made_up(slow=(0.1, 100, 10), lossy=lossy, float=(0.05, 100, 10))
    assert f"Pick {pick}: it decodes at" in result.summary()
    assert f"keeps {lossy[1]}.0% of float32's top tokens" in result.summary()


@pytest.mark.parametrize(
    ("lossy", "said"),
    [
        (([0.02, 0.03, 0.03, 0.05], 99, 10), "only because it is not surely more than 1% faster"),
        ((0.01, 92, 10), "the text is too short to prove 90%"),
    ],
)
def test_a_faster_engine_that_lacks_only_proof_is_said_to(lossy, said):
    summary = made_up(float=(0.05, 100, 10), lossy=lossy).summary()
    assert "Pick float" in summary
    assert said in summary


def test_a_much_slower_engine_is_written_as_a_multiple_of_the_time():
    result = made_up(float=(0.01, 100, 10), lossy=(0.1, 97, 10))
    assert "lossy takes 10.0× as long as float for a token (10.0× to" in result.summary()


def test_a_file_with_no_sliding_window_is_unavailable_beyond_it(language_model, monkeypatch):
    monkeypatch.setitem(DECODINGS, "ort", DECODINGS["ort"]._replace(has_sliding_window=False))
    model = language_model("mistral", num_key_value_heads=2, sliding_window=16)
    row = bb.generate(model, "ort", prompt_tokens=8).row()
    assert (row["status"], "beyond 16 tokens" in row["message"]) == ("unavailable", True)


def test_two_machines_results_stand_side_by_side(tmp_path, command):
    for name, seconds in (("a.json", 0.05), ("b.json", 0.025)):
        made_up(slow=(0.1, 100, 10), fast=(seconds, 100, 10)).save(tmp_path / name)
    out = command("show", tmp_path / "a.json", tmp_path / "b.json")[1]
    assert "fast 2.00× 4.00× B 10" in " ".join(out.split())


def test_the_first_token_and_the_rate_are_apart_and_text_stays_text(tmp_path):
    result = made_up(slow=(0.1, 100, 10), fast=(0.05, 100, 10))
    assert list(result.table["first_token_s"]) == pytest.approx([0.5, 0.5])
    assert list(result.table["tokens_per_s"]) == pytest.approx([5, 10])
    assert list(result.table["bandwidth_share"]) == pytest.approx([0.5, 1])
    assert "tokens a second" in str(result)
    assert "\x1b" not in str(result)
    assert "&lt;i&gt;<mark>fast</mark>" in result._repr_html_()
    result.save(path := tmp_path / "run.json")
    path.write_text(path.read_text().replace('"new_tokens":2', '"new_tokens":5'))
    with pytest.raises(ValueError, match="is damaged: decoders do not match"):
        bb.load(path)

"""``generate --save``, and the script in its folder."""

import os
import runpy
import subprocess
import sys

import pytest
import tokenizers
import torch
import transformers

import benchbook as bb

pytestmark = pytest.mark.usefixtures("steps_in_process")

BRIEF = ("--prompt-tokens", 16, "--new-tokens", 4, "--budget", 0.05, "--processes", 1)
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def test_the_saved_model_chats_as_the_checkpoint_would(language_model, command, tmp_path):
    checkpoint = language_model(max_position_embeddings=128)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(checkpoint)
    (text := tmp_path / "mine.txt").write_text("A private letter, of a line or so in length.")
    folder = tmp_path / "chat"
    flags = ("--engines", "ort", "--inputs", text, "--save", folder, "-o", tmp_path / "run.json")
    status, _, err = command("generate", checkpoint, *BRIEF, *flags)
    assert status == 0, err
    assert f"The model of ort is saved in {folder}" in bb.load(tmp_path / "run.json").summary()
    assert not any(b"private letter" in path.read_bytes() for path in folder.iterdir())

    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    messages = [{"role": "user", "content": "Why is the sea salt?"}]
    prompt = tokenizer.apply_chat_template(messages, return_tensors="pt")["input_ids"]
    written = model.generate(prompt, max_length=128, do_sample=False)[0, prompt.shape[1] :]
    chat = runpy.run_path(str(folder / "chat.py"))
    assert list(chat["continuation"](chat["tokens_of"](messages))) == written.tolist()
    asking = [sys.executable, "-Xutf8", folder / "chat.py", "Why is the sea salt?"]
    assert subprocess.check_output(asking).decode() == "".join(chat["reply"](messages)) + "\n\n"

    (folder / "notes.txt").write_text("mine")
    before = sorted(os.listdir(folder))
    assert command("generate", checkpoint, *BRIEF, *flags)[0] == 0
    assert sorted(os.listdir(folder)) == before


def test_a_tokenizer_that_genai_lacks_is_run_by_transformers(language_model, command, tmp_path):
    checkpoint = language_model()
    words = {word: number for number, word in enumerate(["?", *"abcdefgh"])}
    by_word = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="?"))
    by_word.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=by_word).save_pretrained(checkpoint)
    (text := tmp_path / "mine.txt").write_text("a b c d e f g h")
    flags = ("--engines", "ort", "--inputs", text, "--save", tmp_path / "chat")
    assert command("generate", checkpoint, *BRIEF, *flags)[0] == 0
    chat = runpy.run_path(str(tmp_path / "chat/chat.py"))
    assert "transformers" in chat["__doc__"]
    assert chat["tokens_of"]([{"role": "user", "content": "c a b"}]) == [3, 1, 2]


def test_an_engine_that_loses_the_quality_is_not_saved_unasked(llama, command, tmp_path):
    flags = ("--engines", "ort-int4,openvino", "--save", tmp_path / "chat")
    status, out, err = command("generate", llama, *BRIEF, *flags)
    assert (status, "tokens a second" in out, os.listdir(tmp_path)) == (2, True, [])
    assert "name it alone in --engines" in err


@pytest.mark.parametrize("option", ["--html", "-o"])
def test_nothing_that_quotes_the_text_is_written_into_the_folder(option, llama, command, tmp_path):
    status, _, err = command("generate", llama, "--save", tmp_path, option, tmp_path / "a")
    assert (status, "would be shipped with the model" in err) == (2, True)


@pytest.mark.parametrize(
    ("engines", "said"), [("eager", "--save needs one of these"), ("ort", "generate did not write")]
)
def test_a_folder_that_could_not_be_saved_is_refused_at_once(
    engines, said, llama, command, tmp_path
):
    (tmp_path / "mine.txt").write_text("mine")
    status, out, err = command("generate", llama, "--engines", engines, "--save", tmp_path)
    assert (status, out, said in err) == (2, "", True)

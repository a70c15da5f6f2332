"""Fetching a model from a stand-in for the Hugging Face hub, on this machine."""

import hashlib
import http.server
import threading

import pytest
import torch
import transformers
from huggingface_hub import constants

import benchbook as bb
from benchbook._core.errors import BadInput
from benchbook._models.loaders import pytorch
from benchbook._models.loaders.source import identify


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves a folder as me/net. ``trouble`` has the answers for some files, by name."""

    class Hub(http.server.BaseHTTPRequestHandler):
        folder, asked, trouble = None, [], {}

        def do_GET(self):
            self.asked.append(self.path)
            file = self.folder / self.path.partition("/me/net/resolve/main/")[2]
            usual = (200, "") if file.is_file() else (404, "EntryNotFound")
            status, code = self.trouble.get(file.name, usual)
            body = file.read_bytes() if status == 200 else b""
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("Retry-After", "0")
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # The client waits between tries.
    yield Hub
    server.shutdown()


def test_a_sentence_model_is_fetched_whole_and_only_its_files_are_asked_for(hub, sentence_model):
    model, hub.folder = sentence_model()
    (got,) = pytorch.load(identify("me/net")).pipeline.answer(["A b"]).values()
    assert got[0] == pytest.approx(model.encode("A b"))
    assert all(path.startswith("/me/net/resolve/main/") for path in hub.asked)


def test_old_weights_start_no_conversion(hub, tmp_path):
    config = transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    hub.folder = tmp_path / "net"
    config.save_pretrained(hub.folder)
    torch.save(transformers.BertModel(config).state_dict(), hub.folder / "pytorch_model.bin")
    assert pytorch.load(identify("me/net")).modality == "text"
    assert all(path.startswith("/me/net/resolve/main/") for path in hub.asked)


@pytest.mark.parametrize(
    ("name", "answer", "said"),
    [
        ("modules.json", (503, ""), "cannot fetch modules.json .*HTTP 503"),
        ("tokenizer_config.json", (403, ""), "denies access"),
        ("sentence_bert_config.json", (403, ""), "denies access"),
        ("config.json", (401, "GatedRepo"), "gated model.*hf auth login"),
        ("config.json", (401, "RepoNotFound"), "check the id"),
    ],
)
def test_an_error_of_the_hub_is_not_a_missing_file(hub, sentence_model, name, answer, said):
    hub.folder, hub.trouble = sentence_model()[1], {name: answer}
    with pytest.raises(BadInput, match=said):
        pytorch.load(identify("me/net"))


def test_a_study_ends_for_want_of_the_hub_but_a_wrong_name_is_an_error(hub, tmp_path):
    hub.folder, hub.trouble = tmp_path, {"down.onnx": (503, "")}
    (tmp_path / "model.onnx").write_text("weights")
    assert bb.hub_file("me/net", "model.onnx").read_text() == "weights"
    with pytest.raises(bb.Unavailable, match=r"the hub cannot be reached.*HTTP 503"):
        bb.hub_file("me/net", "down.onnx")
    with pytest.raises(ValueError, match="me/net has no file typo") as caught:
        bb.hub_file("me/net", "typo.onnx")
    assert not isinstance(caught.value, bb.Unavailable)

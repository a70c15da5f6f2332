"""``generate --save``: write an engine's model as a folder that onnxruntime-genai loads."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from benchbook._core import files
from benchbook._core.errors import BadInput, Failure
from benchbook._core.privacy import redacted
from benchbook._models.convert.cache import ModelFile, files_of
from benchbook._models.generate.language_model import LanguageModel, ReferenceWorker
from benchbook._models.generate.reference import Conversation
from benchbook._models.variants import Variant
from benchbook._models.workspace import Workspace

MANIFEST = "benchbook.json"
SCRIPT = "chat.py"
CONFIG = "genai_config.json"

_TEMPLATE = Path(__file__).with_name("chat.py.jinja")
_MANIFEST_KIND = "saved_model"
# The script's answers go to a file, since the libraries that it loads may print.
_ASK_SCRIPT = """
import json, runpy, sys

script, question, answer_path, *absent_modules = sys.argv[1:]
sys.modules.update(dict.fromkeys(absent_modules))
chat = runpy.run_path(script)
messages, opening, count = json.loads(question)
prompt = chat["tokens_of"](messages)
answer = [prompt, "".join(chat["pieces_of"](prompt)), list(chat["continuation"](opening, count))]
with open(answer_path, "w") as file:
    json.dump(answer, file)
"""


@dataclass(frozen=True)
class Manifest:
    """What a saved folder says of itself. It holds nothing of the user's text."""

    engine: str
    files: list[str]


def require_outside(folder: str | os.PathLike[str], path: str | os.PathLike[str] | None) -> None:
    """A page or a result quotes the user's text, which must not be shipped with the model."""
    if path is not None and Path(path).resolve().is_relative_to(
        Path(folder).expanduser().resolve()
    ):
        raise BadInput(f"{os.fspath(path)} would be shipped with the model; write it elsewhere")


def files_in(folder: Path) -> list[str]:
    """The names of the files that ``generate`` wrote in a folder."""
    return files.read(folder / MANIFEST, {_MANIFEST_KIND: Manifest}).files


@dataclass(frozen=True)
class ModelSaver:
    """Writes one variant's folder, and checks its script in a fresh process."""

    variant: Variant[LanguageModel]
    #: What the variant wrote after the plan's opening, when it was checked.
    continuation: list[int]
    reference: ReferenceWorker
    workspace: Workspace

    def write(self, folder: Path) -> None:
        """It raises a failure unless the script makes the right prompt and the same tokens."""
        folder.mkdir()
        self._write_model(folder)
        conversation = self.reference.save_tokenizer(folder)
        for config in folder.glob("*config.json"):  # It may name the folder that it came from.
            config.write_text(redacted(config.read_text("utf-8")), "utf-8")
        try:
            self._write_script(folder, conversation, uses_transformers=False)
        except Failure:  # onnxruntime-genai's own tokenizer does not know every kind.
            self._write_script(folder, conversation, uses_transformers=True)
        names = [*sorted(os.listdir(folder)), MANIFEST]
        files.write(folder / MANIFEST, _MANIFEST_KIND, Manifest(self.variant.name, names))

    def _write_model(self, folder: Path) -> None:
        assert isinstance(self.variant.file, ModelFile)
        path = Path(self.variant.file.path)
        settings_path = Path(f"{path}.json")
        for file in files_of(path):
            if file != settings_path:
                shutil.copyfile(file, folder / file.name)
        settings = json.loads(settings_path.read_bytes())
        session_options = settings["model"]["decoder"]["session_options"]
        session_options["intra_op_num_threads"] = self.variant.threads
        (folder / CONFIG).write_text(json.dumps(settings, indent=4), "utf-8")

    def _write_script(
        self, folder: Path, conversation: Conversation, uses_transformers: bool
    ) -> None:
        model_settings = json.loads((folder / CONFIG).read_bytes())["model"]
        is_for_cuda = bool(model_settings["decoder"]["session_options"]["provider_options"])
        packages = ["onnxruntime-genai-cuda" if is_for_cuda else "onnxruntime-genai"]
        absent_modules = ["benchbook", "torch"]
        if uses_transformers:
            packages += ["transformers", "jinja2"]
        else:
            absent_modules.append("transformers")

        template = jinja2.Template(
            _TEMPLATE.read_text("utf-8"), trim_blocks=True, keep_trailing_newline=True
        )
        text = template.render(
            packages=" ".join(packages),
            context=model_settings["context_length"],
            has_chat_template=conversation.has_chat_template,
            uses_transformers=uses_transformers,
        )
        (folder / SCRIPT).write_text(text, "utf-8")
        self._check_script(
            folder / SCRIPT, conversation, absent_modules, model_settings["eos_token_id"]
        )

    def _check_script(
        self,
        script: Path,
        conversation: Conversation,
        absent_modules: list[str],
        ends: int | list[int],
    ) -> None:
        question = [conversation.messages, self.variant.model.plan.opening, len(self.continuation)]
        answer_path = self.workspace.new_folder() / "answer.json"
        self.workspace.call(_ask_script, script, json.dumps(question), answer_path, absent_modules)
        prompt, text, written = json.loads(answer_path.read_bytes())
        if prompt != conversation.tokens or text != conversation.text:
            raise Failure(
                "mismatch", f"{SCRIPT} does not tokenize a conversation as transformers does"
            )
        end_tokens = ends if isinstance(ends, list) else [ends]
        if _before_any(end_tokens, written) != _before_any(end_tokens, self.continuation):
            raise Failure("mismatch", f"{SCRIPT} writes other tokens than {self.variant.name} did")


def _before_any(end_tokens: Sequence[int], tokens: Sequence[int]) -> list[int]:
    """The script stops at a token that ends a text, where a timed engine goes on."""
    return list(itertools.takewhile(lambda token: token not in end_tokens, tokens))


def _ask_script(script: Path, question: str, answer_path: Path, absent_modules: list[str]) -> None:
    """In a worker, which lends the bare interpreter its time limit and its tidy end."""
    arguments = [str(script), question, str(answer_path), *absent_modules]
    command = [sys.executable, "-BPc", _ASK_SCRIPT, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        last_line = done.stderr.strip().rpartition("\n")[2][:400]
        raise Failure("failed", f"{SCRIPT} fails: {last_line or f'status {done.returncode}'}")

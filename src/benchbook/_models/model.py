"""In a worker: open a model, find out what it gives, and write its forms."""

import importlib
import os
import sys
from importlib.util import find_spec
from pathlib import Path

from benchbook._core.errors import require_extra
from benchbook._core.records import joint_digest
from benchbook._models import feed_file
from benchbook._models.checkpoint import beside
from benchbook._models.facts import Facts, Request
from benchbook._models.forms import Form, Writer
from benchbook._models.inputs import Feed, describe
from benchbook._models.leeway import keyed
from benchbook._models.opened import Opened
from benchbook._models.probes import has_independent_rows, probe
from benchbook._models.settled import Settled
from benchbook._models.source import Source

_OPENERS = {"onnx": "onnx_model", "pytorch": "pytorch", "paddle": "paddle_model"}


class Model:
    def __init__(self, request: Request, folder: Path) -> None:
        self._cache = request.cache
        opened = _open(request, folder)
        settled = Settled(request, opened, folder)
        self.feeds = feeds = settled.feeds
        leeway = probe(opened, feeds, settled.outputs)
        settled.take_expected()
        file = feed_file.write(enumerate(feeds), folder / "feeds")
        self._writer = Writer(opened, feeds, settled.calibration, settled.others, folder)
        self._facts = Facts(
            Form(opened.path, file, opened.size, settled.notes + leeway.notes),
            list(settled.outputs[0]),
            keyed(settled.outputs),
            settled.whose,
            describe(feeds[0]),
            [{name: getattr(v, "shape", None) for name, v in feed.items()} for feed in feeds],
            settled.origin,
            opened.parameters,
            opened.task,
            opened.precision,
            [*settled.sizes.dims, *settled.sizes.shapes],
            leeway,
            opened.purpose,
            settled.samples,
            settled.call_s,
            settled.processing,
            settled.others,
            opened.free_axes,
            request.shipped and has_independent_rows(opened, feeds, settled.outputs),
            joint_digest([_content(request.source, opened, feeds), feed_file.digest(feeds)]),
        )

    def facts(self) -> Facts:
        return self._facts

    def is_cached(self, form: str) -> bool:
        cache = self._cache
        return bool(cache and (key := self._writer.key(form)) and os.path.isfile(cache.entry(key)))

    def write(self, form: str, original: Form) -> Form:
        return self._writer.write(form, original, self._cache)


def _open(request: Request, folder: Path) -> Opened:
    source = request.source
    kind = request.samples.kind if request.samples else None
    stock_samples = request.shipped and not request.inputs
    may_take_texts = kind == "text" or (stock_samples and find_spec("sentence_transformers"))
    checkpoint = beside(source.location, source.given)
    is_sentence_export = source.form == "onnx" and may_take_texts and checkpoint.sentence_class
    may_need_torch = source.form == "onnx" and (is_sentence_export or kind == "image")
    if source.form != "pytorch" and not may_need_torch:
        # The quantizer and the tokenizer would import it, if only to see whether it is there.
        sys.modules.setdefault("torch", None)  # type: ignore[arg-type]

    opener = importlib.import_module(f"benchbook._models.{_OPENERS[source.form]}")
    opened: Opened = opener.open_model(source, folder)
    if is_sentence_export and any(each.name == "input_ids" for each in opened.inputs):
        require_extra("sentence_transformers", "onnxscript")
        from benchbook._models.sentence_export import with_its_library

        return with_its_library(opened, source, checkpoint, folder, whole=request.shipped)
    return opened


def _content(source: Source, opened: Opened, feeds: list[Feed]) -> str | None:
    """A hash of the model that is the same wherever its files lie."""
    if source.kind == "function":  # It may read its weights from anywhere.
        return opened.digest(feeds)
    if source.kind == "hub":
        source = Source("folder", opened.path, source.given)
    return source.digest()

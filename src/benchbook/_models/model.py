"""In a worker: open a model, find out what it gives, and write its forms."""

import importlib
import os
import sys
from pathlib import Path

from benchbook._models import feed_file
from benchbook._models.facts import Facts, Request
from benchbook._models.forms import Form, Writer
from benchbook._models.inputs import describe
from benchbook._models.opened import Opened
from benchbook._models.probes import probe
from benchbook._models.settled import Settled

_OPENERS = {"onnx": "onnx_model", "pytorch": "pytorch", "paddle": "paddle_model"}


class Model:
    def __init__(self, request: Request, folder: Path) -> None:
        self._cache, form = request.cache, request.source.form
        if form != "pytorch":  # The quantizer would import it, if only to see whether it is there.
            sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
        opener = importlib.import_module(f"benchbook._models.{_OPENERS[form]}")
        opened: Opened = opener.open_model(request.source, folder)
        settled = Settled(request, opened, folder)
        self.feeds = feeds = settled.feeds
        leeway = probe(opened, feeds, settled.outputs)
        settled.take_expected()
        file = feed_file.write(enumerate(feeds), folder / "feeds")
        self._writer = Writer(opened, feeds, settled.calibration, settled.others, folder)
        self._facts = Facts(
            Form(opened.path, file, opened.size, settled.notes + leeway.notes),
            list(settled.outputs[0]),
            {(name, n): v for n, found in enumerate(settled.outputs) for name, v in found.items()},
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
        )

    def facts(self) -> Facts:
        return self._facts

    def is_cached(self, form: str) -> bool:
        cache = self._cache
        return bool(cache and (key := self._writer.key(form)) and os.path.isfile(cache.entry(key)))

    def write(self, form: str, original: Form) -> Form:
        return self._writer.write(form, original, self._cache)

"""In a worker: open a model, settle its feeds, and compute the reference outputs."""

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput
from benchbook._core.snapshot import leaves, snapshot
from benchbook._models import feed_file, judge
from benchbook._models.cache import Cache
from benchbook._models.feeds import Given, read_feeds, read_value, refitted, split
from benchbook._models.forms import Form, Writer
from benchbook._models.inputs import Feed, Sizes, describe, guesses, named_sizes
from benchbook._models.opened import Opened
from benchbook._models.source import Source
from benchbook._ort.providers import one_line

_OPENERS = {"onnx": "onnx_model", "pytorch": "pytorch", "paddle": "paddle_model"}


@dataclass(frozen=True)
class Facts:
    """What is known of a model that runs."""

    own: Form
    names: list[str]
    reference: judge.Outputs
    whose: str
    inputs: str
    #: Each feed's shapes by name, and the file that the values came from.
    shapes: list[dict[str, object]]
    origin: str
    parameters: int
    task: str | None
    precision: str | None
    #: The names, among the sizes that were asked for, that this model has.
    sized: list[str]


@dataclass(frozen=True)
class Request:
    source: Source
    sizes: Sizes
    inputs: str | None = None
    calibrate: bool = False
    #: Whether to pass over sizes that this model does not have, as one of many may.
    only_known_sizes: bool = False
    cache: Cache | None = None
    #: Another model, whose generated feed this one takes if it can.
    leader: Facts | None = None


class Model:
    def __init__(self, request: Request, folder: Path) -> None:
        self._request, form = request, request.source.form
        if form != "pytorch":  # The quantizer would import it, if only to see whether it is there.
            sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
        opener = importlib.import_module(f"benchbook._models.{_OPENERS[form]}")
        self._opened: Opened = opener.open_model(request.source, folder)
        self._notes, self._whose = list(self._opened.notes), self._opened.whose
        known = request.sizes.known_to(self._opened.inputs)
        self._sizes = known if request.only_known_sizes else request.sizes
        self._sized = [*self._sizes.dims, *self._sizes.shapes]
        self._origin = request.inputs or str(folder / "feeds")
        self._calibration: list[Feed] = []
        settled = self._read(request.inputs) if request.inputs else self._follow() or self._guess()
        given, self._outputs = settled
        self.feeds = [each.feed for each in given]
        self._file = feed_file.write(enumerate(self.feeds), folder / "feeds")
        self._writer = Writer(self._opened, self.feeds, self._calibration, folder)
        self._expect(given)

    def facts(self) -> Facts:
        opened = self._opened
        return Facts(
            Form(opened.path, self._file, opened.size, self._notes),
            list(self._outputs[0]),
            {(name, n): v for n, found in enumerate(self._outputs) for name, v in found.items()},
            self._whose,
            describe(self.feeds[0]),
            [{name: getattr(v, "shape", None) for name, v in feed.items()} for feed in self.feeds],
            self._origin,
            opened.parameters,
            opened.task,
            opened.precision,
            self._sized,
        )

    def is_cached(self, form: str) -> bool:
        cache = self._request.cache
        return bool(cache and (key := self._writer.key(form)) and os.path.isfile(cache.entry(key)))

    def write(self, form: str, original: Form) -> Form:
        return self._writer.write(form, original, self._request.cache)

    def _follow(self) -> tuple[list[Given], list[dict[str, Any]]] | None:
        if leader := self._request.leader:
            with suppress(BadInput):
                feed = refitted(next(feed_file.read(leader.own.feeds))[1], self._opened.inputs)
                sized = self._sizes.hold_in(feed, self._opened.inputs)
                if sized and not isinstance(found := self._try(feed), str):
                    self._origin = leader.origin
                    self._notes += [text for text in leader.own.notes if text.startswith("Inputs:")]
                    return [Given(feed, [])], [found]
        return None

    def _read(self, location: str) -> tuple[list[Given], list[dict[str, Any]]]:
        given = read_feeds(location, self._opened.inputs)
        outputs = []
        for number, each in enumerate(given, 1):
            if isinstance(found := self._try(each.feed), str):
                raise BadInput(f"the model fails on sample {number} of {location}: {found}")
            outputs.append(found)
        if self._request.calibrate:
            given, self._calibration = split(given, self._opened.inputs)
            outputs = [snapshot(self._opened.run(each.feed)) for each in given]
        note = f"Errors are on {len(given)} of your samples, and the first is timed"
        note = note if len(given) > 1 else "Errors and times are on your sample"
        self._notes.append(f"{note}: {describe(given[0].feed)}.")
        return given, outputs

    def _guess(self) -> tuple[list[Given], list[dict[str, Any]]]:
        request, inputs, failures = self._request, self._opened.inputs, []
        for feed in guesses(inputs, self._sizes, self._opened.usual):
            if not isinstance(found := self._try(feed), str):
                break
            failures.append(f"the guessed inputs ({describe(feed)}): {found}")
        else:
            raise BadInput(
                f"{request.source.given} fails on {failures[0].rstrip('.')}. "
                "Set sizes with --dim or --shape, or give real values with --inputs"
            )
        named = named_sizes(feed, inputs)
        free = f" ({', '.join(f'{dim}={size}' for dim, size in named.items())})" if named else ""
        examples = any(each.example is not None for each in inputs)
        origin = "the function's example" if examples else "generated"
        self._notes.append(
            f"Inputs: {describe(feed)}{free}. Errors were measured on {origin} inputs only; "
            "--inputs takes real ones."
        )
        return [Given(feed, [])], [found]

    def _try(self, feed: Feed) -> dict[str, Any] | str:
        """A snapshot of its outputs, or why there is none."""
        try:
            outputs = self._opened.run(feed)
        except BadInput:
            raise
        except Exception as error:
            return one_line(error) or type(error).__name__
        floats = (x for x in outputs.values() if isinstance(x, np.ndarray) and x.dtype.kind == "f")
        if any(np.isnan(x).any() for x in floats):
            return "an output has NaN, so it cannot be checked"
        return dict(snapshot(outputs))

    def _expect(self, given: Sequence[Given]) -> None:
        """Outputs that come with the feeds take the place of the computed ones."""
        for each, outputs in zip(given, self._outputs, strict=True):
            if len(each.expected) > len(outputs):
                raise BadInput(f"{each.expected[-1]}: the model has only {len(outputs)} outputs")
            for name, path in zip(list(outputs), each.expected, strict=False):
                text = isinstance(next(leaves(outputs[name]), None), str)
                _, value = read_value(path, isinstance(outputs[name], list) and not text)
                outputs[name] = snapshot(value)
                self._whose = "the expected ones that came with the samples"

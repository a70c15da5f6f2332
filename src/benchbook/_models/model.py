"""In a worker: open a model, settle its feeds, compute the reference, and write its forms."""

import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchbook._core.errors import BadInput
from benchbook._core.snapshot import snapshot
from benchbook._models import feed_file, judge
from benchbook._models.feeds import Given, read_feeds, read_value, split
from benchbook._models.inputs import Feed, Sizes, describe, guesses
from benchbook._models.opened import Opened
from benchbook._models.source import Source
from benchbook._ort.providers import one_line

_OPENERS = {"onnx": "onnx_model", "pytorch": "pytorch", "paddle": "paddle_model"}


@dataclass(frozen=True)
class Request:
    source: Source
    sizes: Sizes
    inputs: str | None = None
    calibrate: bool = False
    #: Whether to pass over sizes that this model does not have, as one of many may.
    only_known_sizes: bool = False


class Form(NamedTuple):
    """The model as some engines take it, and the file of the feeds that it can run."""

    path: str
    feeds: str
    size: int | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Facts:
    """What is known of a model that runs."""

    own: Form
    names: list[str]
    reference: judge.Outputs
    inputs: str
    parameters: int
    task: str | None
    precision: str | None
    #: The names, among the sizes that were asked for, that this model has.
    sized: list[str]


class Model:
    def __init__(self, request: Request, folder: Path) -> None:
        self._request, self._folder, form = request, folder, request.source.form
        if form != "pytorch":  # The quantizer would import it, if only to see whether it is there.
            sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
        opener = importlib.import_module(f"benchbook._models.{_OPENERS[form]}")
        self._opened: Opened = opener.open_model(request.source, folder)
        self._notes, self._sized = list(self._opened.notes), list[str]()
        self._calibration: list[Feed] = []
        given, self._outputs = self._read(request.inputs) if request.inputs else self._guess()
        self.feeds = [each.feed for each in given]
        self._expect(given)

    def facts(self) -> Facts:
        opened, feeds = self._opened, feed_file.write(enumerate(self.feeds), self._folder / "feeds")
        size = None if opened.export else _size(opened.path)
        return Facts(
            Form(opened.path, feeds, size, self._notes),
            list(self._outputs[0]),
            {(name, n): v for n, found in enumerate(self._outputs) for name, v in found.items()},
            describe(self.feeds[0]),
            opened.parameters,
            opened.task,
            opened.precision,
            self._sized,
        )

    def write(self, form: str, original: Form) -> Form:
        """``onnx`` comes from the model's own form, and every other from ``onnx``."""
        path, feeds, notes = self._folder / f"{form.removeprefix('onnx-')}.onnx", original.feeds, []
        if form == "onnx":
            assert self._opened.export
            self._opened.export(self.feeds + self._calibration, path)
            return Form(str(path), feeds, _size(str(path)))
        from benchbook._models import convert

        if form == "onnx-int4":
            notes = [convert.int4(Path(original.path), path)]
        elif form == "onnx-int8":
            notes = [convert.int8(Path(original.path), path, self._calibration)]
        elif form == "onnx-fp16":
            notes = [convert.fp16(Path(original.path), path, self.feeds)]
        else:
            convert.fixed(Path(original.path), path, self.feeds[0])
            alike = [
                (n, f) for n, f in enumerate(self.feeds) if _shapes(f) == _shapes(self.feeds[0])
            ]
            feeds = feed_file.write(alike, self._folder / "alike")
            if len(alike) < len(self.feeds):
                notes = [f"The NPU's fixed sizes fit {len(alike)} of the samples."]
        return Form(str(path), feeds, _size(str(path)), notes)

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
        sizes = request.sizes.known_to(inputs) if request.only_known_sizes else request.sizes
        self._sized = [*sizes.dims, *sizes.shapes]
        for feed in guesses(inputs, sizes, self._opened.usual):
            if not isinstance(found := self._try(feed), str):
                break
            failures.append(f"the guessed inputs ({describe(feed)}): {found}")
        else:
            raise BadInput(
                f"{request.source.given} fails on {failures[0].rstrip('.')}. "
                "Set sizes with --dim or --shape, or give real values with --inputs"
            )
        named = {
            dim: size
            for each in inputs
            if each.name in feed and not each.containers
            for dim, size in zip(each.dims or (), feed[each.name].shape, strict=False)
            if isinstance(dim, str)
        }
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
        whose = self._opened.whose
        for each, outputs in zip(given, self._outputs, strict=True):
            if len(each.expected) > len(outputs):
                raise BadInput(f"{each.expected[-1]}: the model has only {len(outputs)} outputs")
            for name, path in zip(list(outputs), each.expected, strict=False):
                text = isinstance(next(judge.leaves(outputs[name]), None), str)
                _, value = read_value(path, isinstance(outputs[name], list) and not text)
                outputs[name] = snapshot(value)
                whose = "the expected ones that came with the samples"
        self._notes.append(f"Outputs are checked against {whose}.")


def _size(path: str) -> int:
    from benchbook._models import onnx_file

    return onnx_file.size(Path(path))


def _shapes(feed: Feed) -> list[object]:
    return [getattr(value, "shape", None) for value in feed.values()]

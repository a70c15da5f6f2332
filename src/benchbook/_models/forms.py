"""In a worker: write a model in the form that an engine takes, or fetch that from the cache."""

import hashlib
import pickle
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from benchbook._core.errors import Unavailable
from benchbook._core.machine import architecture, cpu_features, installed
from benchbook._models import feed_file
from benchbook._models.cache import Cache, files_of
from benchbook._models.inputs import Feed, outline
from benchbook._models.opened import Opened


class Form(NamedTuple):
    """The model as some engines take it, and the file of the feeds that it can run."""

    path: str
    feeds: str
    size: int | None = None
    notes: Sequence[str] = ()
    cached: bool = False


def converted(
    form: str,
    original: Path,
    target: Path,
    feeds: Sequence[Feed],
    calibration: Sequence[Feed],
    spared: Sequence[str] = (),
) -> list[str]:
    """Write an ONNX file in another form, and return the notes on that."""
    from benchbook._models import convert, int8, onnx_file

    if form == "onnx-int8":
        return [int8.write(original, target, calibration, spared)]
    if form == "onnx-int4":
        return [convert.int4(original, target)]
    if form == "onnx-fp16":
        if onnx_file.is_mostly_half(onnx_file.read(original)):
            raise Unavailable("the model is already in float16, so the engine ort runs it as that")
        note = convert.fp16(original, target, feeds)
        if not onnx_file.makes_half(onnx_file.read(target)):
            raise Unavailable("the model has no float32 to convert to float16")
        return [note]
    convert.fixed(original, target, feeds[0])
    return []


class Writer:
    """``onnx`` comes from the model's own form, and every other from ``onnx``."""

    def __init__(
        self,
        opened: Opened,
        feeds: list[Feed],
        calibration: list[Feed],
        others: list[Feed],
        folder: Path,
    ) -> None:
        """An export takes the sizes of the ``others`` too."""
        self._opened, self._feeds, self._calibration = opened, feeds, calibration
        self._all, self._folder = feeds + calibration + others, folder

    def write(self, form: str, original: Form, cache: Cache | None) -> Form:
        path, feeds = self._folder / f"{form.removeprefix('onnx-')}.onnx", original.feeds
        key = cache and form != "onnx-fixed" and self.key(form)  # That one is no slower to write.
        notes = cache.fetch(key, path) if cache and key else None
        cached = notes is not None
        if notes is None:
            notes = self._convert(form, Path(original.path), path)
            if cache and key and (cause := cache.store(key, path, notes)):
                notes.append(f"The cache did not keep the {form} form, as {cause}.")
        if form == "onnx-fixed":
            first = outline(self._feeds[0])
            alike = [(n, feed) for n, feed in enumerate(self._feeds) if outline(feed) == first]
            feeds = feed_file.write(alike, self._folder / "alike")
            if len(alike) < len(self._feeds):
                notes.append(f"The NPU's fixed sizes fit {len(alike)} of the samples.")
        size = sum(file.stat().st_size for file in files_of(path))
        return Form(str(path), feeds, size, notes, cached)

    def _convert(self, form: str, original: Path, target: Path) -> list[str]:
        if form == "onnx":
            assert self._opened.export
            self._opened.export(self._all, target)
            return []
        notes = converted(form, original, target, self._feeds, self._calibration)
        calibrated = form == "onnx-int8" and self._calibration
        return notes + (["The check leaves out the samples that calibrate."] if calibrated else [])

    def key(self, form: str) -> str | None:
        if not self._origin:
            return None
        key = hashlib.sha256(f"{form} {self._origin}".encode())
        # int8 takes its scales from values, and float16 is written only if they fit.
        for feed in {"onnx-int8": self._calibration, "onnx-fp16": self._feeds}.get(form, []):
            key.update(pickle.dumps(feed))
        return key.hexdigest()

    @cached_property
    def _origin(self) -> str | None:
        """All that every form depends on. benchbook's version does not move with its code."""
        if not (model := self._opened.digest(self._all)):
            return None
        shapes = sorted({repr(outline(feed)) for feed in self._all})
        code = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
        here = (architecture(), cpu_features(), sorted(installed().items()))
        return hashlib.sha256(repr((model, shapes, code, here)).encode()).hexdigest()

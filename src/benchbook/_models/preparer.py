"""In a worker: load a model, settle its inputs, and compute the reference outputs."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput, Failure, as_failure
from benchbook._core.snapshot import snapshot
from benchbook._measure.timing import Stopwatch
from benchbook._models import engines, judge
from benchbook._models.feeds import Given, read_feeds, read_value, split
from benchbook._models.inputs import Feed, Input, Sizes, describe, guesses
from benchbook._models.source import Source
from benchbook._ort.providers import one_line

_FEEDS = "all.samples"


@dataclass(frozen=True)
class Request:
    source: Source
    sizes: Sizes
    inputs: str | None = None
    calibrate: bool = False
    #: Whether to pass over sizes that this model does not have, as one of many may.
    lenient: bool = False


@dataclass
class Prepared:
    """A model that runs. Its samples and its forms are files in ``folder``."""

    folder: Path
    names: list[str]
    reference: judge.Outputs
    inputs: str
    parameters: int
    task: str | None
    coarse: bool
    notes: list[str]
    #: The names, among the sizes that were asked for, that this model has.
    sized: list[str]
    #: Each form that was made, as its path and size, or why it could not be.
    files: dict[str, tuple[Path, int] | Failure] = field(default_factory=dict)

    def file(self, form: str | None) -> tuple[Path, int] | None:
        made = self.files.get(form or "")
        return made if isinstance(made, tuple) else None

    def feeds(self, form: str | None = None) -> str:
        return str(self.folder / ("alike.samples" if form == "fixed" else _FEEDS))


class Preparer:
    """Holds the loaded model from one step to the next."""

    def __init__(self, request: Request, folder: Path) -> None:
        self._request, self._folder, self._notes = request, folder, list[str]()
        self._torch: Any = None
        self._sized: list[str] = []
        self._calibration: list[Feed] = []
        if request.source.kind == "onnx":
            self.prepared = self._from_onnx()
        else:
            self.prepared = self._from_pytorch()

    def make(self, form: str) -> Path:
        """The ``float``, ``fixed``, ``int8`` or ``fp16`` file. Raises why there is none."""
        from benchbook._models import onnx_file

        if form not in (files := self.prepared.files):
            try:
                path = self._write(form, self._folder / f"{form}.onnx")
                files[form] = (path, onnx_file.size(path))
            except Exception as error:
                files[form] = as_failure(error)
        if isinstance(made := files[form], Failure):
            raise made
        return made[0]

    def _write(self, form: str, path: Path) -> Path:
        if form == "float" and self._torch is None:
            return self._path
        if form == "float":
            from benchbook._models.pytorch import export

            export(self._torch, self.feeds + self._calibration, path)
            return path
        from benchbook._models import convert

        if form == "int8":
            self._notes.append(convert.int8(self.make("float"), path, self._calibration))
        elif form == "fp16":
            convert.fp16(self.make("float"), path, self.feeds)
            self._notes.append(
                "A CPU runs most float16 operators in float32, so expect another speed and a "
                "larger error from a device that has float16."
            )
        else:
            convert.fixed(self.make("float"), path, self.feeds[0])
            shapes = _shapes(self.feeds[0])
            alike = [(n, s) for n, s in enumerate(self.feeds) if _shapes(s) == shapes]
            engines.write_feeds(alike, Path(self.prepared.feeds("fixed")))
            if len(alike) < len(self.feeds):
                self._notes.append(f"The NPU's fixed sizes fit {len(alike)} of the samples.")
        return path

    def _from_onnx(self) -> Prepared:
        # The runtime's quantizer would import PyTorch, if only to see whether it is there.
        sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
        from benchbook._models import onnx_file

        self._path = path = Path(self._request.source.location)
        model = onnx_file.read(path)
        for file in onnx_file.external_files(path, model):
            if not file.is_file():
                raise BadInput(f"{path} keeps its weights in {file}, which is missing")
        coarse = onnx_file.is_coarse(model)
        if onnx_file.has_exotic_types(model):
            model = onnx_file.load(path)
            onnx_file.cast_exotic_types(model)
            self._path = onnx_file.save(model, self._folder / "cast.onnx", path)
            self._notes.append("Inputs and outputs of types that NumPy lacks pass as float32.")
        try:
            session = engines.session(self._path)
        except BadInput as error:
            raise BadInput(f"{self._request.source.given}: {_explained(str(error))}") from None
        names = [output.name for output in session.get_outputs()]
        given = self._settle(onnx_file.inputs(model), {}, lambda s: session.run(None, s))
        workload = engines.in_runtime(str(self._path), str(self._folder / _FEEDS), names)
        reference = Stopwatch(workload).checked_call().output
        self._expect(given, names, reference, "ONNX Runtime's on the CPU")
        task = next((p.value for p in model.metadata_props if p.key == "task"), None)
        return self._prepared(names, reference, onnx_file.parameters(model), task, coarse)

    def _from_pytorch(self) -> Prepared:
        from benchbook._models import pytorch

        self._torch = model = pytorch.load(self._request.source)
        self._notes += model.notes

        def run(feed: Feed) -> list[Any]:
            output = pytorch.flatten(model.call(model.module, pytorch.tensors(feed)))
            return [tensor.numpy(force=True) for tensor in output.values()]

        given = self._settle(model.inputs, model.usual, run)
        workload = engines.torch_workload(model, str(self._folder / _FEEDS))
        reference = Stopwatch(workload).checked_call().output
        names = [name for name, feed in reference if feed == 0]
        self._expect(given, names, reference, "eager PyTorch's")
        coarse = any(w.element_size() < 4 for w in getattr(model.module, "parameters", list)())
        return self._prepared(names, reference, model.parameters(), model.task, coarse)

    def _prepared(
        self, names: list[str], reference: Any, parameters: int, task: str | None, coarse: bool
    ) -> Prepared:
        inputs = describe(self.feeds[0])
        return Prepared(
            self._folder,
            names,
            reference,
            inputs,
            parameters,
            task,
            coarse,
            self._notes,
            self._sized,
        )

    def _settle(
        self, inputs: list[Input], usual: dict[str, int], run: Callable[[Feed], list[Any]]
    ) -> list[Given]:
        request = self._request
        if request.inputs:
            given = read_feeds(request.inputs, inputs)
            for number, each in enumerate(given, 1):
                if cause := _why_not(run, each.feed):
                    raise BadInput(
                        f"the model fails on sample {number} of {request.inputs}: {cause}"
                    )
            if request.calibrate:
                given, self._calibration = split(given, inputs)
            note = f"Errors are on {len(given)} of your samples, and the first is timed"
            note = note if len(given) > 1 else "Errors and times are on your sample"
            self._notes.append(f"{note}: {describe(given[0].feed)}.")
        else:
            sizes = request.sizes.known_to(inputs) if request.lenient else request.sizes
            self._sized = [*sizes.dims, *sizes.shapes]
            given = [Given(self._guess(inputs, sizes, usual, run), [])]
        self.feeds = [each.feed for each in given]
        engines.write_feeds(enumerate(self.feeds), self._folder / _FEEDS)
        return given

    def _guess(
        self,
        inputs: list[Input],
        sizes: Sizes,
        usual: dict[str, int],
        run: Callable[[Feed], list[Any]],
    ) -> Feed:
        failures = []
        for feed in guesses(inputs, sizes, usual):
            if not (cause := _why_not(run, feed)):
                break
            failures.append(f"the guessed inputs ({describe(feed)}): {cause}")
        else:
            raise BadInput(
                f"{self._request.source.given} fails on {failures[0].rstrip('.')}. "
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
        if any(each.example is not None for each in inputs):
            origin = "Errors were measured on the function's example inputs only"
        else:
            origin = "Errors were measured on generated inputs only"
        self._notes.append(f"Inputs: {describe(feed)}{free}. {origin}; --inputs takes real ones.")
        return feed

    def _expect(
        self, given: Sequence[Given], names: list[str], reference: judge.Outputs, whose: str
    ) -> None:
        """Outputs that come with the samples take the place of the computed ones."""
        for number, each in enumerate(given):
            if len(each.expected) > len(names):
                raise BadInput(f"{each.expected[-1]}: the model has only {len(names)} outputs")
            for name, path in zip(names, each.expected, strict=False):
                computed = reference[name, number]
                text = isinstance(next(judge.leaves(computed), None), str)
                _, value = read_value(path, isinstance(computed, list) and not text)
                reference[name, number] = snapshot(value)
                whose = "the expected ones that came with the samples"
        self._notes.append(f"Outputs are checked against {whose}.")


def _shapes(feed: Feed) -> list[object]:
    return [getattr(value, "shape", None) for value in feed.values()]


def _why_not(run: Callable[[Feed], list[Any]], feed: Feed) -> str | None:
    try:
        outputs = run(feed)
    except BadInput:
        raise
    except Exception as error:
        return one_line(error) or type(error).__name__
    floats = (x for x in outputs if isinstance(x, np.ndarray) and x.dtype.kind == "f")
    return (
        "an output has NaN, so it cannot be checked"
        if any(np.isnan(x).any() for x in floats)
        else None
    )


def _explained(message: str) -> str:
    if found := re.search(r"IR version: (\d+), max supported IR version: (\d+)", message):
        return (
            f"its IR version is {found[1]}, and this ONNX Runtime reads up to {found[2]}; "
            "upgrade the runtime, or export to an older version"
        )
    return message

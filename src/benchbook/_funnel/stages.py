"""In a worker: the funnel's stages, each of which raises unless its check passes."""

from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from benchbook._core.errors import Failure
from benchbook._core.snapshot import snapshot
from benchbook._models import convert, engines, judge, onnx_file
from benchbook._models.preparer import Prepared, Preparer, Request
from benchbook._ort.providers import is_real


class Stages:
    """A method for each stage. They run in order, and each builds on the last one's file."""

    def __init__(self, request: Request, target: str, tolerance: float, folder: Path) -> None:
        self._preparer = Preparer(request, folder)
        self.prepared = self._preparer.prepared
        self._target, self._tolerance, self._folder = target, tolerance, folder
        self._feed = self._preparer.feeds[0]
        self.kept = folder / "artefacts"
        self.kept.mkdir()

    def onnx_exported(self) -> Path:
        self._file = self._preparer.make("float")
        self._require_match(self._file)
        return self._file

    def onnx_optimized(self) -> Path:
        fixed, self._file = self._preparer.make("fixed"), self.kept / "optimized.onnx"
        convert.portable(fixed, self._file)
        before, after = (
            {
                node.op_type
                for node in onnx_file.nodes(onnx_file.read(path))
                if not onnx.defs.has(node.op_type, node.domain)
            }
            for path in (fixed, self._file)
        )
        if added := sorted(after - before):
            raise Failure("failed", f"it is no longer portable: it gained {', '.join(added)}")
        self._require_match(self._file)
        return self._file

    def all_ops_supported(self) -> None:
        placement = engines.session(self._file, self._target, cpu_fallback=True).placement
        if placement.left:
            message = f"the {self._target} provider does not take {placement.leftovers()}"
            raise Failure("failed", message)

    def onnx_converted(self) -> Path:
        source, self._file = self._file, self.kept / "fp16.onnx"
        convert.fp16(source, self._file, [self._feed])
        self._require_match(self._file, lossy=True)
        return self._file

    def compiles(self) -> None:
        engines.session(self._file, self._target)

    def assembles(self) -> None:
        artefact = self.kept / f"{self._target}.onnx"
        if self._target == "qnn":
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("ep.context_enable", "1")
            options.add_session_config_entry("ep.context_file_path", str(artefact))
        else:
            level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
            options = convert.saving(self._file, artefact, level)
        engines.session(self._file, self._target, options=options)
        if self._target == "qnn" and not any(self.kept.glob("*.bin")):
            raise Failure("failed", "the provider wrote no context binary")
        session = engines.session(artefact, self._target)
        if is_real(self._target):
            self._judge(session, lossy=True)

    def _require_match(self, path: Path, lossy: bool = False) -> None:
        self._judge(engines.session(path), lossy)

    def _judge(self, session: Any, lossy: bool) -> None:
        taken = {each.name for each in session.get_inputs()}
        outputs = session.run(None, {n: v for n, v in self._feed.items() if n in taken})
        got = snapshot({(n, 0): v for n, v in zip(self.prepared.names, outputs, strict=True)})
        if lossy or self.prepared.coarse:
            judge.lossy(got, self.prepared.reference, self._tolerance)
        else:
            judge.exact(got, self.prepared.reference)


_stages: Stages


def begin(request: Request, target: str, tolerance: float, folder: Path) -> Prepared:
    global _stages
    _stages = Stages(request, target, tolerance, folder)
    return _stages.prepared


def attempt(stage: str) -> Path | None:
    """Run a stage, and return the file that it made."""
    made: Path | None = getattr(_stages, stage)()
    return made

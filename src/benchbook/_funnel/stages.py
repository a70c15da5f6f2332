"""In a worker: the funnel's stages, each of which raises unless its check passes."""

from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from benchbook._core.errors import BadInput, Failure
from benchbook._core.snapshot import snapshot
from benchbook._models import convert, judge, onnx_file
from benchbook._models.facts import Facts, Request
from benchbook._models.model import Model
from benchbook._ort.providers import is_real, qnn_uncompiled
from benchbook._ort.session import quiet_session, taken


class Stages:
    """A method for each stage. They run in order, and each builds on the last one's file."""

    def __init__(self, request: Request, target: str, tolerance: float, folder: Path) -> None:
        self._model, self._own_form = Model(request, folder), request.source.form
        self._facts, self._feed = self._model.facts(), self._model.feeds[0]
        self._target, self._tolerance, self._kept = target, tolerance, folder / "artefacts"
        self._kept.mkdir()

    def facts(self) -> Facts:
        return self._facts

    def onnx_exported(self) -> Path:
        own = self._facts.own
        self._file = Path(
            (own if self._own_form == "onnx" else self._model.write("onnx", own)).path
        )
        self._judge(quiet_session(self._file), lossy=False)
        return self._file

    def onnx_optimized(self) -> Path:
        convert.fixed(self._file, fixed := self._kept.with_name("fixed.onnx"), self._feed)
        self._file = self._kept / "optimized.onnx"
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
        self._judge(quiet_session(self._file), lossy=False)
        return self._file

    def all_ops_supported(self) -> None:
        place = partial(quiet_session, self._file, self._target, cpu_fallback=True)
        try:
            placement = place().placement
        except BadInput as error:
            if "Failed to finalize QNN graph" not in str(error):
                raise
            # It compiles as it places the nodes, but whether it can is a later stage's question.
            placement = place(provider_options=qnn_uncompiled(self._kept.parent)).placement
        if placement.left:
            message = f"the {self._target} provider does not take {placement.leftovers()}"
            raise Failure("failed", message)

    def onnx_converted(self) -> Path:
        original, self._file = self._file, self._kept / "fp16.onnx"
        convert.fp16(original, self._file, [self._feed])
        self._judge(quiet_session(self._file), lossy=True)
        return self._file

    def compiles(self) -> None:
        quiet_session(self._file, self._target)

    def assembles(self) -> None:
        artefact = self._kept / f"{self._target}.onnx"
        if self._target == "qnn":
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("ep.context_enable", "1")
            options.add_session_config_entry("ep.context_file_path", str(artefact))
        else:
            level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
            options = convert.saving(self._file, artefact, level)
        quiet_session(self._file, self._target, options=options)
        if self._target == "qnn" and not any(self._kept.glob("*.bin")):
            raise Failure("failed", "the provider wrote no context binary")
        session = quiet_session(artefact, self._target)
        if is_real(self._target):
            self._judge(session, lossy=True)

    def _judge(self, session: Any, lossy: bool) -> None:
        outputs = session.run(None, taken(session, self._feed))
        got = snapshot({(n, 0): v for n, v in zip(self._facts.names, outputs, strict=True)})
        lossy = lossy or bool(self._facts.precision)
        allowed = self._tolerance if lossy else judge.EXACT
        judge.judge(got, self._facts.reference, allowed, lossy, self._facts.leeway)

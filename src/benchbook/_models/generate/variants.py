"""A language model's variants: each engine with its file, or with the reason that it has none."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property

from benchbook._core.errors import Failure
from benchbook._core.log import stage
from benchbook._models.convert import decoders
from benchbook._models.convert.cache import ModelFile, fetch_or_write
from benchbook._models.engines import DECODINGS, FLOAT_ENGINE
from benchbook._models.engines.availability import absences
from benchbook._models.engines.engine import Engine
from benchbook._models.generate.language_model import LanguageModel
from benchbook._models.generate.plan import Plan
from benchbook._models.generate.scoring import worst_error
from benchbook._models.variants import Variant
from benchbook._models.workspace import Workspace
from benchbook._process.worker import Worker


def unavailable_engines(engines: Mapping[str, Engine], plan: Plan) -> dict[str, str]:
    """The reason for each engine that cannot decode this plan on this machine."""
    decoding = {name: engine for name, engine in engines.items() if name in DECODINGS}
    reasons = absences(decoding)
    for name in engines:
        if name not in decoding:
            able = ", ".join(DECODINGS)
            reasons[name] = f"it has no loop that decodes with a cache; these do: {able}"
        elif plan.window and not DECODINGS[name].has_sliding_window:
            reason = f"its file has no sliding window, and a text is beyond {plan.window:,} tokens"
            reasons.setdefault(name, reason)
    return reasons


def make_variants(
    model: LanguageModel,
    engines: Mapping[str, Engine],
    unavailable: Mapping[str, str],
    tolerance: float,
    workspace: Workspace,
) -> list[Variant[LanguageModel]]:
    variants = []
    with ExitStack() as workers:
        builder = _Builder(model, tolerance, workspace, workers)
        for name, engine in engines.items():
            file: ModelFile | Failure
            if name in unavailable:
                file = Failure("unavailable", unavailable[name])
            else:
                try:
                    file = builder.file(DECODINGS[name].format)
                except Failure as failure:
                    file = failure
            variants.append(Variant(name, model, engine, file, workspace.threads))
    return variants


class _Builder:
    """Writes each ONNX decoder once, in a worker that is replaced if a build kills it."""

    def __init__(
        self, model: LanguageModel, tolerance: float, workspace: Workspace, workers: ExitStack
    ) -> None:
        self._model = model
        self._tolerance = tolerance
        self._workspace = workspace
        self._workers = workers
        self._worker: Worker | None = None
        self._files: dict[str, ModelFile] = {}

    def file(self, decoder_format: str) -> ModelFile:
        """The model in this format. It raises the failure if there can be none."""
        checkpoint = self._model.checkpoint
        if decoder_format == "pytorch":
            size = sum(file.stat().st_size for file in checkpoint.files())
            return ModelFile(checkpoint.location, size)
        if decoder_format in decoders.QUANTIZED and self._float_fault:
            raise Failure("unavailable", self._float_fault)
        if decoder_format not in self._files:
            with stage(f"getting the {decoder_format} file"):
                self._files[decoder_format] = self._fetch_or_build(decoder_format)
        return self._files[decoder_format]

    def _fetch_or_build(self, decoder_format: str) -> ModelFile:
        path = self._workspace.new_folder() / decoder_format / "model.onnx"
        path.parent.mkdir()

        def build() -> list[str]:
            folder = self._model.checkpoint.location
            return list(self._live_worker().call(decoders.write, decoder_format, folder, path))

        origin = (self._model.digest, decoder_format)
        try:
            return fetch_or_write(self._workspace.cache, origin, path, build)
        except Failure as failure:
            if failure.status == "unavailable":
                raise
            raise Failure(failure.status, f"in writing its file, {failure.message}") from None

    @cached_property
    def _float_fault(self) -> str | None:
        """Why a quantized file's error would not be the cost of quantizing, if it would not."""
        decoding = DECODINGS[FLOAT_ENGINE]
        model = self._model
        try:
            path = self.file(decoding.format).path
            with stage("checking the float32 file, from which the quantized ones are made"):
                request = (decoding, path, model.plan, str(model.logits_file))
                error = self._live_worker().call(worst_error, *request)
        except Failure as failure:
            if failure.status == "unavailable":
                return failure.message
            return f"the float32 file from the same builder fails: {failure.message}"
        if error <= self._tolerance:
            return None
        return (
            f"the float32 file from the same builder is already {error:.2g} off eager PyTorch, "
            "so this file's error would not be the cost of quantizing"
        )

    def _live_worker(self) -> Worker:
        if not self._worker or self._worker.ended:
            self._worker = self._workers.enter_context(self._workspace.worker())
        return self._worker

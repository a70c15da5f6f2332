"""Get a language model ready: its plan, its right logits, and each engine's file and entry."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchbook._core.errors import BadInput, Failure
from benchbook._engines import DECODINGS, FLOAT
from benchbook._engines.engine import Engine
from benchbook._generate.plan import Plan, require_memory
from benchbook._generate.reference import Reference
from benchbook._generate.writer import workload, worst_error
from benchbook._jobs.listing import absences
from benchbook._measure.candidates import Isolated
from benchbook._measure.entry import Entry
from benchbook._models import decoder_forms
from benchbook._models.cache import Cache
from benchbook._models.source import Source
from benchbook._process.memory import free_bytes
from benchbook._process.worker import Worker


@dataclass
class Workshop:
    source: Source
    #: It keeps the reference, and sleeps between requests.
    worker: Worker
    new_worker: Callable[[], Worker]
    folder: Path
    notes: list[str] = field(default_factory=list)
    #: A hash of the checkpoint's files, once they are fetched.
    digest: str = ""

    def plan(self, text: str, title: str, prompts: Sequence[int], new_tokens: int) -> Plan:
        self._request(self.worker.keep, Reference, self.source)
        plan: Plan = self._ask(Reference.plan, text, title, prompts, new_tokens)
        return plan

    def words(self, tokens: Sequence[int], before: Sequence[int] = ()) -> str:
        return str(self._ask(Reference.words, tokens, before))

    def entries(
        self,
        engines: Mapping[str, Engine],
        plan: Plan,
        cache: Cache | None,
        tolerance: float,
        tell: Callable[[str], object],
    ) -> list[Entry]:
        able = f"it has no loop that decodes with a cache; these do: {', '.join(DECODINGS)}"
        absent = {name: able for name in engines if name not in DECODINGS}
        absent |= absences({name: e for name, e in engines.items() if name not in absent})
        if plan.window:
            beyond = f"its file has no sliding window, and a text is beyond {plan.window:,} tokens"
            lacking = (
                name for name in engines if name not in absent and not DECODINGS[name].slides
            )
            absent |= dict.fromkeys([*lacking], beyond)
        decodings = {name: DECODINGS[name] for name in engines if name not in absent}
        require_memory(plan, decodings, free_bytes(), self.source.given)
        checkpoint = Source("folder", self._ask(Reference.fetch), self.source.given)
        logits = self.folder / "logits"
        self._ask(Reference.write, checkpoint.location, [plan.scored, *plan.timed], logits)

        calls = sum(1 + len(passage.steps) for passage in plan.timed)
        entries = [Entry(name, int, max, mix=calls) for name in engines]
        self.digest = checkpoint.digest()
        with ExitStack() as builders:
            builder = _Builder(self, builders, checkpoint.location, cache)
            quantized = [name for name, d in decodings.items() if d.form in decoder_forms.QUANTIZED]
            if quantized:
                tell("checking the float32 file, from which the quantized ones are made")
                if cause := builder.float_fault(plan, logits, tolerance):
                    absent |= dict.fromkeys(quantized, cause)
            for entry in entries:
                if entry.name in absent:
                    entry.failure = Failure("unavailable", absent[entry.name])
                    continue
                decoding, path = decodings[entry.name], Path(checkpoint.location)
                if decoding.form == "pytorch":
                    entry.size_bytes = sum(file.stat().st_size for file in checkpoint.files())
                else:
                    tell(f"getting the file for {entry.name}")
                    try:
                        path, entry.size_bytes = builder.file(decoding.form)
                    except Failure as failure:
                        entry.failure = failure
                work = {"path": str(path), "plan": plan, "reference": str(logits)}
                entry.candidate = Isolated(
                    workload, engine=engines[entry.name], decoding=decoding, **work
                )
        return entries

    def _ask(self, method: Callable[..., Any], *arguments: object) -> Any:
        return self._request(self.worker.ask, method, *arguments)

    def _request(self, verb: Callable[..., Any], *arguments: object) -> Any:
        try:
            return verb(*arguments)
        except Failure as failure:
            prefix = "" if failure.bad_input else f"cannot prepare {self.source.given}: "
            raise BadInput(prefix + failure.message) from None
        finally:
            self.worker.suspend()


@dataclass
class _Builder:
    """Writes each ONNX decoder once, in a worker that is replaced if a build kills it."""

    workshop: Workshop
    workers: ExitStack
    checkpoint: str
    cache: Cache | None
    _worker: Worker | None = None
    _files: dict[str, tuple[Path, int]] = field(default_factory=dict)

    def file(self, form: str) -> tuple[Path, int]:
        """The decoder's path and size."""
        if form not in self._files:
            path = self.workshop.folder / form / "model.onnx"
            request = (form, self.checkpoint, self.workshop.digest, path, self.cache)
            try:
                size, notes = self._live_worker().call(decoder_forms.write, *request)
            except Failure as failure:
                if failure.status == "unavailable":
                    raise
                raise Failure(failure.status, f"in writing its file, {failure.message}") from None
            self.workshop.notes += notes
            self._files[form] = path, size
        return self._files[form]

    def float_fault(self, plan: Plan, logits: Path, tolerance: float) -> str | None:
        """Why a quantized file's error would not be the cost of quantizing, if it would not."""
        decoding = DECODINGS[FLOAT]
        try:
            path, _ = self.file(decoding.form)
            error = self._live_worker().call(worst_error, decoding, str(path), plan, str(logits))
        except Failure as failure:
            if failure.status == "unavailable":
                return failure.message
            return f"the float32 file from the same builder fails: {failure.message}"
        if error <= tolerance:
            return None
        return (
            f"the float32 file from the same builder is already {error:.2g} off eager PyTorch, "
            "so this file's error would not be the cost of quantizing"
        )

    def _live_worker(self) -> Worker:
        if not self._worker or self._worker.ended:
            self._worker = self.workers.enter_context(self.workshop.new_worker())
        return self._worker

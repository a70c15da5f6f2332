"""Get a language model ready: its plan, its right logits, and each engine's file and entry."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchbook._core.errors import BadInput, Failure
from benchbook._engines import DECODINGS
from benchbook._engines.engine import Engine
from benchbook._generate.plan import Plan, require_memory
from benchbook._generate.reference import Reference
from benchbook._generate.writer import workload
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
        converted = any(decoding.form != "pytorch" for decoding in decodings.values())
        digest, builder = checkpoint.digest() if cache and converted else "", None
        with ExitStack() as builders:
            for entry in entries:
                if not (decoding := decodings.get(entry.name)):
                    entry.failure = Failure("unavailable", absent[entry.name])
                    continue
                path = Path(checkpoint.location)
                if decoding.form == "pytorch":
                    entry.size_bytes = sum(file.stat().st_size for file in checkpoint.files())
                else:
                    tell(f"getting the file for {entry.name}")
                    path = self.folder / decoding.form / "model.onnx"
                    if not builder or builder.ended:
                        builder = builders.enter_context(self.new_worker())
                    try:
                        entry.size_bytes, notes = builder.call(
                            decoder_forms.write,
                            decoding.form,
                            checkpoint.location,
                            digest,
                            path,
                            cache,
                        )
                        self.notes += notes
                    except Failure as failure:
                        prefix = "in writing its file, " * (failure.status != "unavailable")
                        entry.failure = Failure(failure.status, prefix + failure.message)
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

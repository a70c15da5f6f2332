"""Write one configuration, time it against the float model, and get its outputs."""

import math
import sys
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from benchbook._core.errors import Failure
from benchbook._core.machine import machine
from benchbook._core.records import ComparisonRecord, Row, now
from benchbook._core.snapshot import snapshot
from benchbook._engines.engine import Engine, workload
from benchbook._jobs.prepare import Prepared
from benchbook._measure.candidates import Isolated
from benchbook._measure.entry import Entry
from benchbook._measure.referee import Referee
from benchbook._measure.rounds import Contest
from benchbook._models import feed_file, judge
from benchbook._models.cache import files_of
from benchbook._models.forms import Form, converted
from benchbook._models.leeway import Outputs
from benchbook._models.tally import Tally
from benchbook._ort.int8_probe import int8_overflows
from benchbook._process.worker import Worker

_HEAT_S, _HARM_S = 1.0, 20.0
# For each finalist. Stopping at the verdict would leave the size of the gain too vague to quote.
_FINAL_S = 5.0
_CALIBRATION = 32


@dataclass(eq=False)
class Trial:
    """A configuration, and what is known of it so far."""

    name: str
    engine_name: str
    engine: Engine
    threads: int
    form: Form | None = None
    #: The layers that int8 leaves in float.
    spared: Sequence[str] = ()
    #: Its short comparison with the float model, in which it comes last.
    heat: ComparisonRecord | None = None
    outputs: Outputs = field(default_factory=dict)
    tally: Tally | None = None
    held_out: bool = False
    dropped: str | None = None

    @property
    def lossy(self) -> bool:
        return self.engine.tolerance is not None

    @property
    def row(self) -> Row:
        return (
            self.heat.rows()[-1]
            if self.heat
            else {"speedup": 1.0, "speedup_low": 1.0, "status": "ok"}
        )

    def fail(self, failure: Failure) -> None:
        entry = Entry(self.name, int, max, failure=failure)
        self.heat = ComparisonRecord([entry.record()], 0, machine(), now())


@dataclass
class Bench:
    """Each step runs in a process of its own, so one that crashes costs one row."""

    prepared: Prepared
    folder: str
    #: The numbers of the feeds that the search may see, and of those that are timed.
    search: list[int]
    timed: list[int]
    tolerance: float | None
    threads: int
    budget: float | None
    timeout: float
    tell: Callable[[str], object]
    #: Whether int8 is calibrated.
    static: bool = False

    def __post_init__(self) -> None:
        self.facts, self._files = self.prepared.facts, dict[frozenset[int], str]()
        self.float = self.prepared.forms["onnx"]

    def write(self, trial: Trial) -> None:
        if isinstance(ready := self.prepared.forms.get(trial.engine.form), Form):
            trial.form = ready
            return
        self.tell(f"writing {trial.name}")
        target = Path(tempfile.mkdtemp(dir=self.folder), "model.onnx")
        static = self.static and trial.engine.form == "onnx-int8"
        feeds = self._feeds(self.spread(_CALIBRATION) if static else self.timed)
        notes = self._call(
            _convert, trial.engine.form, self._onnx, target, feeds, static, trial.spared
        )
        size = sum(file.stat().st_size for file in files_of(target))
        trial.form = Form(str(target), feeds, size, notes)

    def suits_calibration(self) -> bool:
        return bool(self._call(_suits_calibration, self._onnx))

    def could_overflow_elsewhere(self, trial: Trial) -> bool:
        """Whether its int8 weights use all 8 bits, which a CPU without VNNI cannot take."""
        has_int8 = trial.engine.form == "onnx-int8" or self.facts.precision == "int8"
        return has_int8 and not self._int8_overflows_here

    @cached_property
    def _int8_overflows_here(self) -> bool:
        return bool(self._call(int8_overflows))

    def harm(self) -> dict[str, float]:
        self.tell("finding the layers that int8 hurts")
        return dict(
            self._call(_harm, self._onnx, self._feeds(self.spread(_CALIBRATION)), self.static)
        )

    def heat(self, baseline: Trial, trial: Trial, checked: Collection[int]) -> ComparisonRecord:
        entries = [self._entry(baseline, self.timed), self._entry(trial, checked)]
        referee = Referee(entries, self.facts.reference, baseline_may_fail=True)
        contest = Contest(
            referee,
            min(_HEAT_S, (self.budget or math.inf) / 4),
            self.threads,
            self.timeout,
            single_calls=True,
        )
        self.tell(f"trying {trial.name}")
        contest.run(1)
        if entries[0].failure:
            raise entries[0].failure
        trial.heat = contest.record()
        return trial.heat

    def final(self, trials: Sequence[Trial]) -> ComparisonRecord:
        entries = [self._entry(trial, self.timed) for trial in trials]
        contest = Contest(
            Referee(entries, self.facts.reference, baseline_may_fail=True),
            self.budget or _FINAL_S * len(trials),
            self.threads,
            self.timeout,
            single_calls=True,
        )
        self.tell(f"timing the finalists: {'; '.join(trial.name for trial in trials)}")
        contest.run(None)
        if entries[0].failure:
            raise entries[0].failure
        return contest.record()

    def evaluate(self, trial: Trial) -> None:
        """Get its outputs for every feed."""
        assert trial.form
        self.tell(f"checking {trial.name} on every sample")
        where = (trial.engine, trial.form.path, self.facts.own.feeds, self.facts.names)
        with Worker(trial.threads, self.folder, self.timeout) as worker:
            self._judge(trial, worker.call(_outputs, *where), self.facts.reference)

    def spread(self, count: int) -> list[int]:
        """Some of the search's feeds, with all those that are timed."""
        return list(dict.fromkeys(self.timed + self.search))[: max(count, len(self.timed))]

    @property
    def _onnx(self) -> Path:
        assert isinstance(self.float, Form)
        return Path(self.float.path)

    def _entry(self, trial: Trial, checked: Collection[int]) -> Entry:
        assert trial.form
        where = {"path": trial.form.path, "feeds": self._feeds(checked), "names": self.facts.names}
        return Entry(
            trial.name,
            Isolated(workload, engine=trial.engine, timed=self.timed, **where),
            lambda got, reference: self._judge(trial, got, reference),
            message=self.facts.leeway.caveat,
            size_bytes=trial.form.size,
            mix=len(self.timed),
            given=trial.threads,
        )

    def _judge(self, trial: Trial, got: Outputs, reference: Outputs) -> float | None:
        """A lossy one may be off by any amount: its agreement decides."""
        trial.outputs |= got
        limit, coarse = judge.strictest(self.facts.precision, self.tolerance)
        limit = sys.float_info.max if trial.lossy else limit
        return judge.judge(got, reference, limit, trial.lossy or coarse, self.facts.leeway)

    def _feeds(self, numbers: Collection[int]) -> str:
        if (key := frozenset(numbers)) not in self._files:
            chosen = (pair for pair in feed_file.read(self.facts.own.feeds) if pair[0] in key)
            self._files[key] = feed_file.write(
                chosen, Path(self.folder, f"feeds-{len(self._files)}")
            )
        return self._files[key]

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        with Worker(self.threads, self.folder, self.timeout) as worker:
            return worker.call(function, *arguments)


def _outputs(engine: Engine, path: str, feeds: str, names: Sequence[str]) -> Any:
    work = workload(engine, path, feeds, names)
    return snapshot(work.outputs(work()))


def _convert(
    form: str, original: Path, target: Path, feeds: str, static: bool, spared: Sequence[str]
) -> list[str]:
    # The quantizer would import it, if only to see whether it is there.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    given = [feed for _, feed in feed_file.read(feeds)]
    return converted(form, original, target, given, given if static else [], spared)


def _suits_calibration(original: Path) -> bool:
    from benchbook._models import int8, onnx_file

    return int8.suits_calibration(onnx_file.read(original))


def _harm(original: Path, feeds: str, static: bool) -> dict[str, float]:
    from benchbook._models.harm import harm

    return harm(original, [feed for _, feed in feed_file.read(feeds)], static, _HARM_S)

"""A configuration that ``tune`` tries, and the steps that can be taken with one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from benchbook._core.errors import Failure, refusing
from benchbook._core.log import stage
from benchbook._core.machine import machine
from benchbook._core.records import ComparisonRecord, Row, now
from benchbook._measure.candidate import Candidate
from benchbook._measure.check.snapshot import snapshot
from benchbook._measure.timing import Timing
from benchbook._models.batches import Batches, make_batches
from benchbook._models.benchmark import benchmark
from benchbook._models.convert import openvino_probe
from benchbook._models.convert.cache import ModelFile
from benchbook._models.convert.formats import Conversion
from benchbook._models.convert.openvino_int8 import keep_telemetry_out
from benchbook._models.engines.engine import Engine
from benchbook._models.engines.sample_workload import workload
from benchbook._models.inference import Inference
from benchbook._models.inputs import sample_file
from benchbook._models.inputs.mix import samples_to_time
from benchbook._models.prepared import PreparedModel
from benchbook._models.quality.allowed import Outputs
from benchbook._models.variants import Variant, model_file
from benchbook._models.workspace import Workspace
from benchbook._ort.int8_probe import int8_overflows

# For each trial in a screening run, and for the float model.
_SCREENING_S = 0.5
# A screening run checks as many samples as the reference computes in this time, or at least 8.
_SCREENING_CHECK_S = 0.4
_MIN_SCREENING_SAMPLES = 8
# For each finalist. Stopping at the verdict would leave the size of the gain too vague to quote.
_FINAL_S = 5.0
_FINAL_PROCESSES = 4
_SENSITIVITY_S = 20.0
_CALIBRATION_SAMPLES = 32


@dataclass(eq=False)
class Trial:
    """A configuration, and what is known of it so far."""

    #: Its name, without the batch size.
    label: str
    engine_name: str
    engine: Engine
    threads: int
    #: The samples in each call. It is None unless the search is for throughput.
    batch: int | None = None
    #: Whether int8 is calibrated, and the layers that it leaves in float.
    is_static: bool = False
    float_layers: tuple[str, ...] = ()
    #: Whether it is tried only if plain int8 does not pass.
    is_reserve: bool = False
    file: ModelFile | None = None

    # The rest is filled in as the search goes on.

    #: Its short comparison with the float model, in which it comes last.
    screening: ComparisonRecord | None = field(default=None, init=False)
    outputs: Outputs = field(default_factory=dict, init=False)
    #: The numbers of the samples that its quality is reported on, and whether they are held out.
    judged_on: list[int] = field(default_factory=list, init=False)
    held_out: bool = field(default=False, init=False)
    #: Why it is out of the running, although it works.
    dropped: str | None = field(default=None, init=False)

    @property
    def name(self) -> str:
        return self.label if self.batch is None else f"{self.label}, batch {self.batch}"

    @property
    def is_batched(self) -> bool:
        return self.batch is not None and self.batch > 1

    @property
    def lossy(self) -> bool:
        return self.engine.tolerance is not None

    @property
    def row(self) -> Row:
        """Its row in its screening run. The float model has none, since it is their baseline."""
        if not self.screening:
            return {"speedup": 1.0, "speedup_low": 1.0, "status": "ok"}
        return self.screening.rows()[-1]

    @property
    def works(self) -> bool:
        return bool(self.row["status"] == "ok")

    def fail(self, failure: Failure) -> None:
        row = Candidate(self.name, failure=failure).record()
        self.screening = ComparisonRecord([row], 0, machine(), now())
        self.judged_on = []


class TrialRunner:
    """Writes, times and checks trials. Each step has a process of its own."""

    def __init__(
        self,
        model: PreparedModel,
        search_samples: list[int],
        tolerance: float | None,
        budget: float | None,
        workspace: Workspace,
    ) -> None:
        self.model = model
        self.workspace = workspace
        #: The numbers of the samples that the search may see, and of those that are timed.
        self.search_samples = search_samples
        self.timed_samples = samples_to_time(model.shapes, search_samples)
        self._overflows_here: dict[object, bool] = {}
        self._batches: dict[int, Batches] = {}
        self._tolerance = tolerance
        self._budget = budget

    def some_samples(self, count: int) -> list[int]:
        """About so many of the search's samples, with all those that are timed."""
        timed_first = list(dict.fromkeys(self.timed_samples + self.search_samples))
        return timed_first[: max(count, len(self.timed_samples))]

    def batches(self, size: int) -> Batches:
        """All the samples, in the batches that ``predict.py`` would make of them."""
        if size not in self._batches:
            self._batches[size] = make_batches(self.model, size)
        return self._batches[size]

    def write(self, trial: Trial) -> None:
        """Give a trial the file that its engine loads."""
        conversion = Conversion(
            trial.engine.form,
            samples_file=sample_file.subset(self.model.samples_file, self.timed_samples),
            calibration_file=self._calibration_file() if trial.is_static else None,
            float_layers=trial.float_layers,
        )
        trial.file = model_file(self.model, conversion, self.workspace)

    def screen(self, baseline: Trial, trials: Sequence[Trial]) -> bool:
        """Time trials briefly against the float model, and say whether the machine was busy.

        Each gets its own record of that, and is checked on a few of the search's samples.
        """
        seconds_each = min(_SCREENING_S, (self._budget or math.inf) / 8)
        seconds = seconds_each * (1 + len(trials))
        timing = Timing(seconds, self.workspace.timeout, processes=1, single_calls=True)
        checked = {baseline: self._timed_only(baseline)}
        checked |= {trial: self._screening_samples(trial) for trial in trials}
        with stage(f"trying {'; '.join(trial.name for trial in trials)}"):
            record = self._compare(checked, timing)

        of_baseline, *of_trials = record.candidates
        for trial, candidate in zip(trials, of_trials, strict=True):
            trial.screening = replace(record, candidates=[of_baseline, candidate])
            ran = {number for _, number in trial.outputs} if trial.works else set()
            trial.judged_on = [number for number in self.search_samples if number in ran]
        return record.busy

    def _timed_only(self, trial: Trial) -> list[int]:
        """The samples to check beside the timing. The batches that are timed need no others."""
        return [] if self._batches_of(trial) else self.timed_samples

    def _screening_samples(self, trial: Trial) -> list[int]:
        affordable = int(_SCREENING_CHECK_S / self.model.call_s)
        if self._batches_of(trial):  # Each sample brings its whole batch along.
            is_quick = affordable >= self.model.reference.count
            return self.search_samples if is_quick else self.search_samples[:1]
        return self.some_samples(max(affordable, _MIN_SCREENING_SAMPLES))

    def time_final(self, trials: Sequence[Trial]) -> ComparisonRecord:
        seconds = self._budget or _FINAL_S * len(trials)
        processes = None if self._budget else _FINAL_PROCESSES
        timing = Timing(seconds, self.workspace.timeout, processes, single_calls=True)
        with stage(f"timing the finalists: {'; '.join(trial.name for trial in trials)}"):
            return self._compare({trial: self._timed_only(trial) for trial in trials}, timing)

    def check(self, trial: Trial, samples: list[int]) -> None:
        """Get a trial's outputs for these samples. An exact one that is off raises a mismatch."""
        assert trial.file
        if set(samples) <= {number for _, number in trial.outputs}:
            return
        reference = self.model.reference
        batches = self._batches_of(trial)
        calls = batches.holding(samples) if batches else samples
        all_calls_file = batches.file if batches else self.model.samples_file
        samples_file = sample_file.subset(all_calls_file, calls)
        request = (trial.engine, trial.file.path, samples_file, reference.names, calls[0])
        with (
            stage(f"checking {trial.name} on {len(samples):,} samples"),
            self.workspace.worker(trial.threads) as worker,
        ):
            outputs = worker.call(_outputs, *request)
        self._scenario([trial]).check(self._variant(trial), outputs, reference.outputs)

    @cached_property
    def is_convolutional(self) -> bool:
        """Whether the model has more convolutions than matrix multiplications."""
        with refusing("cannot read the model's operators"):
            return self.workspace.call(_is_convolutional, self._onnx_path)

    def layer_sensitivity(self, is_static: bool) -> dict[str, float]:
        """How far the outputs move with each layer alone in int8, the largest first."""
        with stage("measuring each layer's sensitivity to int8"):
            request = (self._onnx_path, self._calibration_file(), is_static)
            errors = self.workspace.call(_layer_sensitivity, *request)
        return dict(sorted(errors.items(), key=lambda item: -item[1]))

    def could_overflow_elsewhere(self, trial: Trial) -> bool:
        """Whether a trial has int8 weights that are safe here, but not on a CPU without VNNI.

        Where int8 does not overflow, the weights are given all 8 bits.
        """
        probe = int8_overflows
        has_int8 = trial.engine.form == "onnx-int8" or self.model.precision == "int8"
        if trial.engine.form == "openvino-ir-int8":
            probe = _openvino_int8_overflows
            has_int8 = trial.is_static  # Its dynamic kind computes in float where VNNI is lacking.
        if has_int8 and probe not in self._overflows_here:
            with refusing("cannot test whether int8 overflows on this CPU"):
                self._overflows_here[probe] = self.workspace.call(probe)
        return has_int8 and not self._overflows_here[probe]

    @property
    def _onnx_path(self) -> Path:
        return Path(self.model.file("onnx").path)

    def _calibration_file(self) -> str:
        return sample_file.subset(self.model.samples_file, self.some_samples(_CALIBRATION_SAMPLES))

    def _compare(self, checked: dict[Trial, list[int]], timing: Timing) -> ComparisonRecord:
        """Benchmark trials, each checked on its samples. A failure of the first is raised."""
        variants = [self._variant(trial, samples) for trial, samples in checked.items()]
        record, failures = benchmark(self._scenario(list(checked)), variants, timing)
        if variants[0].name in failures:
            raise failures[variants[0].name]
        return record

    def _variant(
        self, trial: Trial, checked: Sequence[int] | None = None
    ) -> Variant[PreparedModel]:
        assert trial.file
        batches = self._batches_of(trial)
        return Variant(
            trial.name, self.model, trial.engine, trial.file, trial.threads, checked, batches
        )

    def _batches_of(self, trial: Trial) -> Batches | None:
        return self.batches(trial.batch) if trial.batch and trial.is_batched else None

    def _scenario(self, trials: Sequence[Trial]) -> Inference:
        by_name = {trial.name: trial for trial in trials}

        def keep_outputs(variant: Variant[PreparedModel], outputs: Outputs) -> None:
            by_name[variant.name].outputs.update(outputs)

        return Inference(
            [self.model],
            self._tolerance,
            self.timed_samples,
            passes_any_loss=True,
            on_outputs=keep_outputs,
        )


# These run in workers.


def _outputs(
    engine: Engine, path: str, samples_file: str, names: Sequence[str], first: int
) -> object:
    work = workload(engine, path, samples_file, names, timed=[first])
    return snapshot(work.outputs(work()))


def _openvino_int8_overflows() -> bool:
    keep_telemetry_out()
    return openvino_probe.int8_overflows()


def _is_convolutional(path: Path) -> bool:
    from benchbook._models.convert import int8
    from benchbook._models.loaders import onnx_file

    return int8.is_convolutional(onnx_file.read(path))


def _layer_sensitivity(path: Path, samples_file: str, static: bool) -> dict[str, float]:
    from benchbook._models.convert.sensitivity import layer_sensitivity

    return layer_sensitivity(path, list(sample_file.inputs(samples_file)), static, _SENSITIVITY_S)

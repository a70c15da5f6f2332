"""The scenario of ``run``, ``tune`` and the funnel: one call for each sample or batch."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from benchbook._core.records import ComparisonRecord, joint_digest
from benchbook._measure.candidate import Candidate
from benchbook._measure.checker import OutputChecker
from benchbook._measure.runners import Isolated
from benchbook._models.engines import BUILT_IN
from benchbook._models.engines.sample_workload import workload
from benchbook._models.inputs import sample_file
from benchbook._models.inputs.mix import samples_to_time, size_range
from benchbook._models.prepared import PreparedModel
from benchbook._models.quality import output_check
from benchbook._models.quality.allowed import Outputs
from benchbook._models.variants import Variant


@dataclass(frozen=True)
class Tolerance:
    """The error that a variant is allowed."""

    limit: float
    #: A lossy variant's error is a share of the output's norm. Any other's is its worst value's.
    is_lossy: bool


@dataclass(frozen=True)
class Inference:
    """Every sample is checked against the reference, and a few that stand for all are timed."""

    #: The first is the reference for each of the others that has the same inputs and outputs.
    models: Sequence[PreparedModel]
    #: The user's tolerance. It replaces that of a lossy engine, and can only loosen the others.
    tolerance: float | None = None
    #: The numbers of the samples to time. The default is a mix of their sizes.
    timed: Sequence[int] | None = None
    #: Pass a lossy variant however far off it is, because the caller judges it by its answers.
    passes_any_loss: bool = False
    #: Is given each variant's outputs, before they are checked.
    on_outputs: Callable[[Variant[PreparedModel], Outputs], None] | None = None

    def candidate(self, variant: Variant[PreparedModel], path: str) -> Candidate:
        model = variant.model
        samples_file, timed = self._calls(variant)
        work = Isolated(
            workload,
            engine=variant.engine,
            path=path,
            samples_file=samples_file,
            names=model.reference.names,
            timed=timed,
        )
        reference = self.reference_model(model).reference
        # A checkpoint's engines spend seconds on imports, and run no code of the user's.
        is_checkpoint = model.source.kind in ("hub", "folder")
        builds_concurrently = is_checkpoint and variant.engine in BUILT_IN.values()
        return Candidate(
            variant.name,
            work,
            partial(self.check, variant),
            reference=reference.outputs,
            builds_concurrently=builds_concurrently,
            mix=len(timed),
            batch=variant.batches.size if variant.batches else 1,
            message=reference.allowed.caveat,
        )

    def _calls(self, variant: Variant[PreparedModel]) -> tuple[str, list[int]]:
        """The file of the inputs that are checked, and the numbers of those that are timed."""
        batches = variant.batches
        if batches and variant.checked is not None:
            numbers = batches.holding(variant.checked) + batches.timed
            return sample_file.subset(batches.file, numbers), batches.timed
        if batches:
            return batches.file, batches.timed
        samples_file = variant.model.samples_file
        if variant.checked is not None:
            samples_file = sample_file.subset(samples_file, variant.checked)
        return samples_file, self.timed_samples(variant.model)

    def checker(self, candidates: list[Candidate]) -> OutputChecker:
        return OutputChecker(candidates, self.models[0].reference.outputs, baseline_may_fail=True)

    def describe(self, record: ComparisonRecord) -> ComparisonRecord:
        inputs = {self.describe_timed(model) for model in self.models}
        return replace(
            record,
            model=", ".join(model.source.given for model in self.models),
            digest=joint_digest(model.digest for model in self.models),
            inputs=inputs.pop() if len(inputs) == 1 else None,
            checked_apart=any(map(self.difference_from_first, self.models)),
        )

    def check(self, variant: Variant[PreparedModel], got: Outputs, right: Outputs) -> float | None:
        """Return the error of a variant's outputs, or raise a mismatch."""
        of_timed_batches: Outputs = {}
        if variant.batches:
            of_timed_batches = variant.batches.by_sample(got, timed=True)
            got = variant.batches.by_sample(got, timed=False)
        if self.on_outputs:
            self.on_outputs(variant, got)
        error = self._error(variant, got, right)
        if not of_timed_batches:
            return error
        timed_error = self._error(variant, of_timed_batches, right)
        return error if timed_error is None else max(error or 0.0, timed_error)

    def _error(self, variant: Variant[PreparedModel], got: Outputs, right: Outputs) -> float | None:
        tolerance = self.tolerance_of(variant)
        allowed = self.reference_model(variant.model).reference.allowed
        return output_check.check_outputs(got, right, tolerance.limit, tolerance.is_lossy, allowed)

    def tolerance_of(self, variant: Variant[PreparedModel]) -> Tolerance:
        """The error that is allowed, given what the engine and the model's precision may lose."""
        model = variant.model
        losses = []
        if variant.engine.tolerance is not None:
            losses.append(variant.engine.tolerance)
        reference_model = self.reference_model(model)
        if reference_model is not model:
            for precision in filter(None, (model.precision, reference_model.precision)):
                losses.append(max(output_check.LOSS[precision], output_check.COARSE))

        if not losses:
            return Tolerance(*output_check.exact_engine_tolerance(model.precision, self.tolerance))
        if self.passes_any_loss:
            return Tolerance(sys.float_info.max, is_lossy=True)
        limit = max(losses) if self.tolerance is None else self.tolerance
        return Tolerance(limit, is_lossy=True)

    def reference_model(self, model: PreparedModel) -> PreparedModel:
        """The model whose outputs this one is held to: the first if they can be compared."""
        return model if self.difference_from_first(model) else self.models[0]

    def difference_from_first(self, model: PreparedModel) -> Literal["inputs", "outputs"] | None:
        """What keeps the first model from being this one's reference, if anything does."""
        first = self.models[0]
        if model is first:
            return None
        if model.inputs_origin != first.inputs_origin or model.shapes != first.shapes:
            return "inputs"
        own_outline = output_check.output_shapes(model.reference.outputs)
        if own_outline != output_check.output_shapes(first.reference.outputs):
            return "outputs"
        return None

    def timed_samples(self, model: PreparedModel) -> list[int]:
        """The numbers of the samples to time. Models with the same samples time the same ones."""
        if self.timed is not None:
            return list(self.timed)
        first = self.models[0]
        return samples_to_time(
            first.shapes if len(model.shapes) == len(first.shapes) else model.shapes
        )

    def describe_timed(self, model: PreparedModel) -> str:
        """The shapes of the samples that are timed."""
        timed = self.timed_samples(model)
        return size_range(model.shapes, timed) if len(timed) > 1 else model.inputs_text

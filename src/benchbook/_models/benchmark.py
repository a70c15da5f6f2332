"""The pipeline's last step, which every model command calls: check and time some variants."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from benchbook._core.errors import Failure
from benchbook._core.records import ComparisonRecord
from benchbook._measure.candidate import Candidate
from benchbook._measure.checker import OutputChecker
from benchbook._measure.rounds import measure
from benchbook._measure.timing import Timing
from benchbook._models.variants import ModelT, Variant


class Scenario(Protocol[ModelT]):
    """What is called, and how its output is checked: inference over samples, or decoding a text."""

    def candidate(self, variant: Variant[ModelT], path: str) -> Candidate:
        """The calls that the variant is to make on the file at ``path``."""

    def checker(self, candidates: list[Candidate]) -> OutputChecker:
        """What checks those calls."""

    def describe(self, record: ComparisonRecord) -> ComparisonRecord:
        """The record, with the model and the inputs that it is for."""


class Outcome(NamedTuple):
    record: ComparisonRecord
    #: The whole failure of each variant that has no time. The record keeps only its message.
    failures: dict[str, Failure]


def benchmark(
    scenario: Scenario[ModelT], variants: Sequence[Variant[ModelT]], timing: Timing
) -> Outcome:
    """Check each variant, and time them in paired rounds. The first that runs is the baseline."""
    candidates = [_candidate(scenario, variant) for variant in variants]
    record = measure(scenario.checker(candidates), timing)
    failures = {candidate.name: candidate.failure for candidate in candidates if candidate.failure}
    return Outcome(scenario.describe(record), failures)


def _candidate(scenario: Scenario[ModelT], variant: Variant[ModelT]) -> Candidate:
    if isinstance(variant.file, Failure):
        candidate = Candidate(variant.name, failure=variant.file)
    else:
        candidate = scenario.candidate(variant, variant.file.path)
        candidate.size_bytes = variant.file.size
    candidate.threads = variant.threads
    candidate.python = variant.python
    candidate.counterpart = variant.counterpart
    return candidate

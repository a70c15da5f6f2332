"""In an engine's worker: the calls to time, and the outputs to check on every sample."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

from benchbook._core.errors import BadInput, Failure
from benchbook._core.threads import default_threads
from benchbook._measure.stopwatch import Workload
from benchbook._models.engines.engine import Engine
from benchbook._models.engines.loaded_engine import LoadedEngine, as_loaded_engine
from benchbook._models.inputs import sample_file

#: Values by the output's name and the sample's number.
_Outputs = dict[tuple[str, int], Any]


def workload(
    engine: Engine, path: str, samples_file: str, names: Sequence[str], timed: Sequence[int] = (0,)
) -> Workload:
    """In an engine's worker: load the model, whose outputs have these ``names``.

    The samples whose numbers are in ``timed`` are timed, and all are checked.
    """
    engine.require()
    loaded = as_loaded_engine(engine.load(path, default_threads()))
    return workload_over_samples(loaded, samples_file, names, timed)


def workload_over_samples(
    engine: LoadedEngine, samples_file: str, names: Sequence[str], timed: Sequence[int]
) -> Workload:
    """A workload that times the samples with the numbers in ``timed``, and checks them all."""
    prepared = {}
    for number, model_input in sample_file.read(samples_file):
        if number in timed:
            prepared[number] = engine.prepare(model_input)
    calls = [partial(engine.run, prepared[number]) for number in timed]

    def all_outputs(first_result: Any) -> _Outputs:
        """The first timed sample's outputs come from the very call that is timed."""
        outputs = _named(engine.read(first_result), names, timed[0])
        for number, model_input in sample_file.read(samples_file):
            if number != timed[0]:
                outputs |= _named(engine(model_input), names, number)
        return outputs

    def profile() -> dict[str, float]:
        if engine.profile is None:
            return {}
        middle_sample = timed[len(timed) // 2]
        return engine.profile(prepared[middle_sample])

    return Workload(calls[0], all_outputs, profile=profile, threads=engine.threads, mix=calls)


def _named(values: object, names: Sequence[str], sample_number: int) -> _Outputs:
    """A copy of one call's outputs, since the next call may reuse their buffers."""
    if not isinstance(values, list | tuple):
        raise BadInput(f"it must return a list of outputs, not {type(values).__name__}")
    if len(values) != len(names):
        raise Failure("mismatch", f"it gives {len(values)} outputs, expected {len(names)}")
    pairs = zip(names, values, strict=True)
    return {(name, sample_number): copy.deepcopy(value) for name, value in pairs}

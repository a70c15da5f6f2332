"""``generate``: check and time a language model's decoding on several engines."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from benchbook._core import arguments, files
from benchbook._core.errors import BadInput, Failure, NotWritten, require_extra
from benchbook._core.log import stage
from benchbook._core.machine import gpus
from benchbook._core.progress import reporting_if_watched
from benchbook._core.records import ComparisonRecord
from benchbook._core.threads import default_threads
from benchbook._measure import limits
from benchbook._measure.timing import Timing
from benchbook._models import options
from benchbook._models.benchmark import benchmark
from benchbook._models.convert.cache import ModelFile
from benchbook._models.destination import Destination
from benchbook._models.endings import warn_of, write_page
from benchbook._models.engines import DECODINGS
from benchbook._models.engines.engine import Engine
from benchbook._models.generate import saving
from benchbook._models.generate.decoding import TextDecoding
from benchbook._models.generate.language_model import LanguageModel, ReferenceWorker
from benchbook._models.generate.plan import MAX_TOKENS, require_memory
from benchbook._models.generate.record import DecoderRecord, GenerationRecord, phases
from benchbook._models.generate.result import Generation
from benchbook._models.generate.text import read_text
from benchbook._models.generate.variants import make_variants, unavailable_engines
from benchbook._models.loaders import checkpoint_files
from benchbook._models.loaders.source import Source, identify
from benchbook._models.quality.output_check import EXACT
from benchbook._models.variants import Variant
from benchbook._models.workspace import Workspace, temporary_workspace
from benchbook._process.memory import free_bytes

_LONE_BUDGET_S = 10.0
# A verdict may settle sooner, but the rates themselves would have very wide intervals.
_MIN_ROUNDS = 16


def generate(
    model: str | os.PathLike[str],
    engines: Sequence[str] | str | None = None,
    *,
    prompt_tokens: int | Sequence[int] = 128,
    new_tokens: int = 32,
    inputs: str | os.PathLike[str] | None = None,
    column: str | Sequence[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    tolerance: float = EXACT,
    threads: int | None = None,
    budget: float | None = None,
    processes: int | None = None,
    timeout: float = 600,
    html: str | os.PathLike[str] | None = None,
    save: str | os.PathLike[str] | None = None,
) -> Generation:
    """Time a language model's first token and its decoding on each engine, beside its quality.

    The arguments are those of ``benchbook generate``. A model or an option that cannot be used
    raises ValueError, and an engine that fails becomes a row and a :class:`ResultWarning`.
    """
    source = checkpoint_named(model)
    prompts = options.counts("prompt_tokens", prompt_tokens)
    threads = default_threads() if threads is None else threads
    new_tokens = _token_count(new_tokens, max(prompts))
    arguments.require_count("threads", threads)
    arguments.require_amount("tolerance", tolerance)
    options.require_limits(timeout, budget, tolerance, processes)
    chosen = options.named_engines(_usual_engines() if engines is None else engines, timeout)
    text = read_text(inputs, column, encoding, sheet)
    title = "benchbook's own page of prose" if inputs is None else Path(inputs).name
    destination = _destination(save, source, chosen, html)
    if html is not None:
        arguments.require_writable(html, inputs, save, *source.files())
    timing = _timing(budget, processes, timeout, len(prompts), new_tokens)

    with (
        reporting_if_watched("generate"),
        temporary_workspace(timeout, int(threads)) as workspace,
        workspace.worker() as worker,
    ):
        reference = ReferenceWorker(source, worker)
        plan = reference.plan(text, title, prompts, new_tokens)
        unavailable = unavailable_engines(chosen, plan)
        decodings = {name: DECODINGS[name] for name in chosen if name not in unavailable}
        require_memory(plan, decodings, free_bytes(), source.given)
        prepared = reference.prepare(plan, workspace.folder / "logits")

        variants = make_variants(prepared, chosen, unavailable, float(tolerance), workspace)
        exact = {name for name, engine in chosen.items() if engine.tolerance is None}
        scenario = TextDecoding(prepared, exact, float(tolerance))
        comparison = benchmark(scenario, variants, timing).record

        record = _record(scenario, variants, comparison, reference, workspace, prompts, new_tokens)
        if destination:
            record = _save(record, scenario, variants, reference, workspace, destination)

    warn_of(candidate.surprise() for candidate in comparison.candidates)
    result = Generation(record)
    if html is not None:
        from benchbook._models.generate.page import generation_page  # It loads Matplotlib.

        write_page(html, generation_page(result))
    return result


def checkpoint_named(model: str | os.PathLike[str]) -> Source:
    """The Hugging Face model that the argument names. Any other kind of model is refused."""
    given = os.fspath(model)
    path = Path(given).expanduser()
    refusal = BadInput(f"generate takes a Hugging Face id or folder, and {given!r} is neither")
    if not given or path.is_file():
        raise refusal
    if path.is_dir() and not checkpoint_files.holds_checkpoint(path):
        checkpoint_files.refuse_other_kinds(path, given)
        raise BadInput(f"{refusal}: it has no config.json with weights")
    source = identify(model)
    if source.kind not in ("hub", "folder"):
        raise refusal
    require_extra("torch", "transformers")
    return source


def _destination(
    save: str | os.PathLike[str] | None,
    source: Source,
    engines: Mapping[str, Engine],
    html: str | os.PathLike[str] | None,
) -> Destination | None:
    if save is None:
        return None
    if not any(map(_can_be_saved, engines)):
        able = ", ".join(filter(_can_be_saved, DECODINGS))
        raise BadInput(f"--save needs one of these among the engines: {able}")
    require_extra("onnxruntime_genai")
    saving.require_outside(save, html)
    return Destination(save, source, "generate", saving.files_in)


def _can_be_saved(engine: str) -> bool:
    return engine in DECODINGS and DECODINGS[engine].format != "pytorch"


def _token_count(new_tokens: int, longest_prompt: int) -> int:
    """The count of new tokens, if it is whole and leaves the context within the limit."""
    arguments.require_count("new_tokens", new_tokens)
    if longest_prompt + new_tokens > MAX_TOKENS:
        raise BadInput(f"a context of more than {MAX_TOKENS:,} tokens is beyond benchbook's limit")
    return int(new_tokens)


def _usual_engines() -> list[str]:
    usual = {name: decoding for name, decoding in DECODINGS.items() if decoding.is_default}
    return [name for name, decoding in usual.items() if decoding.on_cpu or gpus()]


def _timing(
    budget: float | None, processes: int | None, timeout: float, prompts: int, new_tokens: int
) -> Timing:
    """With no budget, the verdicts that must settle are those on decoding, after each prompt."""
    budget, processes = arguments.shortened(budget, processes)
    return Timing(
        budget,
        timeout,
        processes,
        start_allowance_s=budget or _LONE_BUDGET_S,
        single_calls=True,
        lone_budget=_LONE_BUDGET_S,
        min_rounds=_MIN_ROUNDS,
        parts=[decode for _prefill, decode in phases(prompts, new_tokens)],
    )


def _record(
    scenario: TextDecoding,
    variants: Sequence[Variant[LanguageModel]],
    comparison: ComparisonRecord,
    reference: ReferenceWorker,
    workspace: Workspace,
    prompts: list[int],
    new_tokens: int,
) -> GenerationRecord:
    plan = scenario.model.plan
    with stage("measuring the memory's bandwidth"):
        bandwidth = workspace.call(limits.bandwidth)
    model_files = [variant.file for variant in variants if isinstance(variant.file, ModelFile)]
    file_notes = [note for file in model_files for note in file.notes]
    return GenerationRecord(
        timing=replace(comparison, notes=[*plan.notes, *file_notes, *comparison.notes]),
        prompt_tokens=prompts,
        new_tokens=new_tokens,
        decoders=_decoder_records(scenario, reference),
        opening=reference.text_of(plan.opening),
        perplexity=scenario.perplexity,
        bandwidth=bandwidth,
        parameters=plan.parameters,
    )


def _save(
    record: GenerationRecord,
    scenario: TextDecoding,
    variants: Sequence[Variant[LanguageModel]],
    reference: ReferenceWorker,
    workspace: Workspace,
    destination: Destination,
) -> GenerationRecord:
    """Save the pick among the ONNX engines. If that fails, it only warns."""
    savable = {variant.name: variant for variant in variants if _can_be_saved(variant.name)}
    name = Generation(record)._pick_among(savable)
    if len(variants) == 1 and record.timing.timed:  # To name one engine is to pick it.
        name = variants[0].name
    if name is None:
        cause = "no ONNX engine keeps the quality; to save one anyway, name it alone in --engines"
        if not any(candidate.name in savable for candidate in record.timing.timed):
            cause = "no ONNX engine gave a result"
        warnings.warn(NotWritten(destination.given, cause), stacklevel=3)
        return record

    saver = saving.ModelSaver(
        savable[name], scenario.scores[name].continuation, reference, workspace
    )
    with files.warn_if_not_written(destination.given), destination.staging() as folder:
        try:
            with stage(f"saving and checking the model of {name}"):
                saver.write(folder)
        except Failure as failure:
            warnings.warn(NotWritten(destination.given, failure.message), stacklevel=3)
            return record
        destination.deliver(folder)
        return replace(record, saved_engine=name, saved_folder=destination.given)
    return record  # An error in writing has become a warning, and left the block above.


def _decoder_records(
    scenario: TextDecoding, reference: ReferenceWorker
) -> dict[str, DecoderRecord]:
    plan = scenario.model.plan
    records = {}
    for name, scored in scenario.scores.items():
        decoding = DECODINGS[name]
        cache_bytes = [values * decoding.bytes_per_cached_value for values in plan.cached]
        records[name] = DecoderRecord(
            lossy=name not in scenario.exact,
            quality=scored.quality,
            continuation=reference.text_of(scored.continuation, before=plan.opening),
            read_bytes=[scored.weights_bytes + size for size in cache_bytes],
            on_cpu=decoding.on_cpu,
        )
    return records

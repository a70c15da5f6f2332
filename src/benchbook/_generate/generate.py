"""``generate``: check and time a language model's decoding on several engines."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchbook._core import arguments, files
from benchbook._core.errors import BadInput, ResultWarning, require_extra
from benchbook._core.machine import gpus
from benchbook._core.records import DecoderRecord, GenerationRecord, joint_digest, phases
from benchbook._core.threads import default_threads
from benchbook._engines import DECODINGS
from benchbook._generate.plan import MAX_TOKENS, read_text
from benchbook._generate.referee import Scorer
from benchbook._generate.workshop import Workshop
from benchbook._jobs import options
from benchbook._measure import limits
from benchbook._measure.progress import steps
from benchbook._measure.rounds import Contest
from benchbook._models import cache
from benchbook._models.judge import EXACT
from benchbook._models.source import identify
from benchbook._process.cleanup import scratch
from benchbook._process.worker import Worker
from benchbook._report.generation import Generation

_ALONE_S = 10
# A verdict may settle sooner, but the rates themselves would have very wide intervals.
_LEAST_ROUNDS = 16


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
) -> Generation:
    """Time a language model's first token and its decoding on each engine, beside its quality.

    The arguments are those of ``benchbook generate``. A model or an option that cannot be used
    raises ValueError, and an engine that fails becomes a row and a :class:`ResultWarning`.
    """
    source = identify(model)
    if source.kind not in ("hub", "folder"):
        raise BadInput(
            f"generate takes a Hugging Face id or folder, and {source.given} is neither; "
            "benchbook run times one pass of it"
        )
    require_extra("torch", "transformers")
    prompts = options.counts("prompt_tokens", prompt_tokens)
    threads = default_threads() if threads is None else threads
    counts = {"new_tokens": new_tokens, "threads": threads}
    for name, count in (counts | ({} if processes is None else {"processes": processes})).items():
        arguments.require_count(name, count)
    arguments.require_amount("tolerance", tolerance)
    arguments.require_seconds("timeout", timeout)
    if budget is not None:
        arguments.require_seconds("budget", budget)
    budget, processes = arguments.shortened(budget, processes)
    if max(prompts) + new_tokens > MAX_TOKENS:
        raise BadInput(f"a context of more than {MAX_TOKENS:,} tokens is beyond benchbook's limit")
    usual = [name for name, d in DECODINGS.items() if d.usual and (d.on_cpu or gpus())]
    chosen = options.named_engines(usual if engines is None else engines, timeout)
    text, kept = read_text(inputs, column, encoding, sheet), cache.configured()
    if html is not None:
        arguments.require_writable(html, inputs, *source.files())

    with scratch() as folder, Worker(threads, folder, timeout) as worker:
        tell = steps("generate", "reading the model")
        title = "benchbook's own page of prose" if inputs is None else Path(inputs).name
        workshop = Workshop(source, worker, partial(Worker, threads, folder, timeout), Path(folder))
        plan = workshop.plan(text, title, prompts, int(new_tokens))
        entries = workshop.entries(chosen, plan, kept, float(tolerance), tell)
        exact = {name for name, engine in chosen.items() if engine.tolerance is None}
        scorer = Scorer(
            entries, None, True, plan=plan, exact=exact, tolerance=float(tolerance), tell=tell
        )
        contest = Contest(
            scorer,
            float(budget or _ALONE_S),
            int(threads),
            timeout,
            settle=budget is None,
            single_calls=True,
            least_rounds=_LEAST_ROUNDS,
            start_allowance_s=budget or _ALONE_S,
            parts=[decode for _, decode in phases(len(prompts), int(new_tokens))],
            tell=lambda text: text.startswith("timing") and tell(text),
        )
        contest.run(processes)
        with workshop.new_worker() as prober:
            bandwidth = prober.call(limits.bandwidth)
        decoders = {
            name: DecoderRecord(
                name not in exact,
                scored.quality,
                workshop.words(scored.continuation, plan.opening),
                [scored.weights_bytes + n * DECODINGS[name].cache_width for n in plan.cached],
                DECODINGS[name].on_cpu,
            )
            for name, scored in scorer.scored.items()
        }
        notes = [*plan.notes, *workshop.notes, *scorer.notes]
        digest = joint_digest([workshop.digest, repr(plan.timed)])
        timing = replace(contest.record(), model=source.given, notes=notes, digest=digest)
        about = (workshop.words(plan.opening), scorer.perplexity, bandwidth, plan.parameters)

    result = Generation(GenerationRecord(timing, prompts, int(new_tokens), decoders, *about))
    for surprise in filter(None, (candidate.surprise() for candidate in timing.candidates)):
        warnings.warn(surprise, ResultWarning, stacklevel=2)
    if html is not None:
        from benchbook._report.generation_page import generation_page

        with files.sparing_results(html):
            files.replace(html, generation_page(result).encode())
    return result

"""Have a worker write a model in the forms that its engines take, and outlive one that kills it."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from benchbook._core.errors import BadInput, Failure
from benchbook._core.threads import default_threads
from benchbook._engines import defaults
from benchbook._engines.engine import Engine
from benchbook._engines.plugins import Broken
from benchbook._measure.head_start import HeadStart
from benchbook._models.facts import Facts, Request
from benchbook._models.forms import Form
from benchbook._models.model import Model
from benchbook._process.worker import Worker


@dataclass(frozen=True)
class Prepared:
    facts: Facts
    engines: dict[str, Engine]
    #: Each form that is needed, or why it could not be written.
    forms: dict[str, Form | Failure]


def prepare_alike(
    requests: Sequence[Request],
    engines: dict[str, Engine] | None,
    folder: str,
    timeout: float,
    early: HeadStart | None,
) -> list[Prepared]:
    """Several models, on the same feeds if they all take those of one."""

    def following(leader: int, led: Prepared) -> list[Prepared]:
        return [
            led if n == leader else prepare(replace(r, leader=led.facts), engines, folder, timeout)
            for n, r in enumerate(requests)
        ]

    ready = following(0, prepare(requests[0], engines, folder, timeout, early))
    first = ready[0].facts
    for n, prepared in enumerate(ready):
        # The first model may leave free a size that another fixes.
        facts = prepared.facts
        if facts.origin != first.origin and facts.shapes[0].keys() == first.shapes[0].keys():
            again = following(n, prepared)
            return again if all(each.facts.origin == facts.origin for each in again) else ready
    return ready


def prepare(
    request: Request,
    engines: dict[str, Engine] | None,
    within: str,
    timeout: float,
    early: HeadStart | None = None,
) -> Prepared:
    """With ``early``, one of its workers does this, so that the framework is imported once less."""
    folder, own = Path(tempfile.mkdtemp(dir=within)), request.source.form
    with ExitStack() as workers:

        def start(lent: Worker | None = None) -> tuple[Worker, Facts, dict[str, Engine]]:
            workers.close()
            worker = lent or workers.enter_context(Worker(default_threads(), str(folder), timeout))
            try:
                worker.keep(Model, request, folder)
                return worker, worker.ask(Model.facts), engines or worker.call(defaults, own)
            except Failure as failure:
                prefix = "" if failure.bad_input else f"cannot prepare {request.source.given}: "
                raise BadInput(prefix + failure.message) from None

        worker, facts, offered = start(lent := early.lend() if early else None)
        taking = {name: engine for name, engine in offered.items() if engine.takes(own)}
        forms: dict[str, Form | Failure] = {own: facts.own}
        wanted = [e.form for e in taking.values() if e.form != own and not isinstance(e, Broken)]
        for form in ["onnx", *wanted] if wanted else []:
            if form in forms:
                continue
            forms[form] = original = forms[own if form == "onnx" else "onnx"]
            if isinstance(original, Form):
                worker = start()[0] if worker.ended else worker
                try:
                    if early and lent and not worker.ask(Model.is_cached, form):
                        early.write_off()
                    forms[form] = worker.ask(Model.write, form, original)
                except Failure as failure:
                    if worker.ended:
                        failure.message = f"in writing the {form} form, {failure.message}"
                    forms[form] = failure
    if early and lent:
        if not all(isinstance(f, Form) and f.cached for name, f in forms.items() if name != own):
            early.write_off()  # A damaged entry was rebuilt.
        early.take_back(lent)
    return Prepared(facts, taking, forms)

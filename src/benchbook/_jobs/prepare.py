"""Have a worker write a model in the forms that its engines take, and outlive one that kills it."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchbook._core.errors import BadInput, Failure
from benchbook._core.threads import default_threads
from benchbook._engines import defaults
from benchbook._engines.engine import Engine
from benchbook._models.model import Facts, Form, Model, Request
from benchbook._process.worker import Worker


@dataclass(frozen=True)
class Prepared:
    facts: Facts
    engines: dict[str, Engine]
    #: Each form that is needed, or why it could not be written.
    forms: dict[str, Form | Failure]


def prepare(
    request: Request, engines: dict[str, Engine] | None, folder: Path, timeout: float
) -> Prepared:
    folder.mkdir()
    own = request.source.form
    with ExitStack() as workers:

        def start() -> tuple[Worker, Facts, dict[str, Engine]]:
            workers.close()
            worker = workers.enter_context(Worker(default_threads(), str(folder), timeout))
            try:
                worker.keep(Model, request, folder)
                return worker, worker.ask(Model.facts), engines or worker.call(defaults, own)
            except Failure as failure:
                prefix = "" if failure.bad_input else f"cannot prepare {request.source.given}: "
                raise BadInput(prefix + failure.message) from None

        worker, facts, engines = start()
        forms: dict[str, Form | Failure] = {own: facts.own}
        wanted = [engine.form for engine in engines.values() if engine.form != own]
        for form in ["onnx", *wanted] if wanted else []:
            if form in forms:
                continue
            forms[form] = original = forms[own if form == "onnx" else "onnx"]
            if isinstance(original, Form):
                worker = start()[0] if worker.ended else worker
                try:
                    forms[form] = worker.ask(Model.write, form, original)
                except Failure as failure:
                    forms[form] = failure
    return Prepared(facts, engines, forms)

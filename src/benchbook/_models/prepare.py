"""Have a worker prepare a model for ``run``, and outlive a conversion that kills it."""

import sys
from contextlib import suppress
from pathlib import Path

from benchbook._core.errors import BadInput, Failure
from benchbook._core.machine import architecture
from benchbook._core.threads import default_threads
from benchbook._models.engines import ENGINES
from benchbook._models.preparer import Prepared, Preparer, Request
from benchbook._ort.providers import is_real
from benchbook._process.cleanup import temporary_files_in
from benchbook._process.worker import Worker

_Files = dict[str, tuple[Path, int] | Failure]


def prepare(
    request: Request, engines: list[str] | None, folder: Path, timeout: float
) -> tuple[Prepared, list[str]]:
    """The model in each form that the engines need, and the default engines if none is given."""
    folder.mkdir()
    files: _Files = {}
    notes: list[str] = []
    while True:
        with Worker(default_threads(), str(folder), temporary_files_in(str(folder))) as worker:
            try:
                prepared: Prepared = worker.call(_begin, request, folder, timeout=timeout)
                engines = engines or worker.call(_default_engines, request, timeout=timeout)
            except Failure as failure:
                refusal = not failure.trace and failure.status == "failed"
                prefix = "" if refusal else f"cannot prepare {request.source.given}: "
                raise BadInput(prefix + failure.message) from None
            notes += prepared.notes
            forms = [form for name in engines if (form := ENGINES[name].file)]
            for form in dict.fromkeys(["float", *forms] if forms else []):
                try:
                    files, more = worker.call(_make, form, files, timeout=timeout)
                    notes += more
                except Failure as failure:
                    files[form] = failure
                    break
            if files.keys() >= set(forms):
                prepared.files, prepared.notes = files, list(dict.fromkeys(notes))
                return prepared, engines


_preparer: Preparer


def _begin(request: Request, folder: Path) -> Prepared:
    global _preparer
    _preparer = Preparer(request, folder)
    return _preparer.prepared


def _default_engines(request: Request) -> list[str]:
    # x86 Linux has only QNN's simulator, which is slow to load. Windows may be emulating x86.
    devices = ["cuda"] if (sys.platform, architecture()) == ("linux", "x86_64") else ["cuda", "qnn"]
    names = ["ort"] if request.source.kind == "onnx" else ["eager", "ort"]
    return names + [f"ort-{device}" for device in devices if is_real(device)]


def _make(form: str, files: _Files) -> tuple[_Files, list[str]]:
    _preparer.prepared.files = files
    with suppress(Failure):  # It is kept with the files, and becomes that engine's row.
        _preparer.make(form)
    return files, _preparer.prepared.notes

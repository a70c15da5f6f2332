"""Start a candidate's workers early, so that they import its libraries while other work goes on."""

import gc
import importlib
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from benchbook._core.errors import Failure
from benchbook._process.cleanup import scratch
from benchbook._process.memory import free_bytes
from benchbook._process.worker import Worker

# With a framework and no model, a worker holds well under this.
_BYTES_EACH = 2**30


class HeadStart(ExitStack):
    """Each loads its own model when its turn comes. One of several can be lent before that."""

    def __init__(self, modules: Sequence[str], count: int, threads: int, timeout: float) -> None:
        super().__init__()
        self.folder, self.import_s = self.enter_context(scratch()), 0.0
        self._modules, self._new = modules, partial(Worker, threads, self.folder, timeout)
        self._importing, self._written_off = list[Worker](), False
        #: Those that are ready, to be taken from the end.
        self.workers: list[Worker] = []
        #: The one that was lent, whose memory is not the candidate's alone.
        self.second_hand: Worker | None = None
        for _ in range(min(count, free_bytes() // _BYTES_EACH - 2)):
            self._start()
        self.count = len(self._importing)

    def lend(self) -> Worker | None:
        return self._ready(self._importing.pop()) if len(self._importing) > 1 else None

    def write_off(self) -> None:
        """The lent one is to do more than load and run the model, so start another now."""
        if not self._written_off:
            self._written_off = True
            self._start()

    def take_back(self, worker: Worker) -> None:
        if self._written_off or worker.ended:
            worker.close()
            return
        worker.keep(int)
        worker.call(gc.collect)
        worker.suspend()
        self.workers, self.second_hand = [worker], worker

    def settle(self) -> None:
        """Wait until none of them runs."""
        while self._importing:
            self.workers += filter(None, [self._ready(self._importing.pop())])

    def _start(self) -> None:
        self._importing.append(self.enter_context(self._new()))
        self._importing[-1].begin(_import, self._modules)

    def _ready(self, worker: Worker) -> Worker | None:
        try:
            self.import_s = worker.result()
        except Failure:  # A later one will fail too, and explain.
            worker.close()
            return None
        worker.suspend()
        return worker


def _import(modules: Sequence[str]) -> float:
    gc.disable()  # Imports make many objects and little garbage.
    for name in modules:
        importlib.import_module(name)
    gc.enable()
    return time.process_time()

"""A worker that is no process, for the steps of a model command that need none to be tested.

It spares each step the import of its frameworks. The engines are still timed in real processes.
"""

import contextlib
import io
import pickle

import torch

from benchbook._core.errors import as_failure


class InProcessWorker(contextlib.AbstractContextManager):
    ended = False

    def call(self, function, *arguments):
        return pickle.loads(pickle.dumps(self._run(function, *arguments)))

    def keep(self, build, *arguments):
        self._kept = self._run(build, *arguments)

    def ask(self, method, *arguments):
        return self.call(method, self._kept, *arguments)

    def suspend(self):
        pass

    def __exit__(self, *_):
        torch.set_grad_enabled(True)  # Loading a model turns it off.
        if torch.is_autocast_enabled("cpu"):  # eager-bf16 enters it for the life of its process.
            torch.set_autocast_enabled("cpu", False)
            torch.autocast_decrement_nesting()

    def _run(self, function, *arguments):
        printed = io.StringIO()  # What a worker prints is no part of the command's output.
        try:
            with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
                return function(*arguments)
        except Exception as error:
            raise as_failure(error) from error

"""Carry the log, and the running study's name, from Sphinx's process to ``benchbook gallery``.

They travel in a file, as a line of JSON each, because sphinx-gallery copies whatever a study
writes to standard error into its page.
"""

import json
import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from benchbook._core.log import logger, stage

_POLL_S = 0.1

#: In Sphinx's process, the file that the command reads.
_destination: Path | None = None


def send_to(path: Path) -> None:
    """In Sphinx's process, write the start of each stage to the file."""
    global _destination
    _destination = path
    # At DEBUG the workers would log too, and a page quotes the last line of a worker that dies.
    logger.setLevel(logging.INFO)
    logger.addHandler(_Sender())


def is_sending() -> bool:
    """Whether ``benchbook gallery`` started this process, and so reports its progress."""
    return _destination is not None


def announce(study: str | None) -> None:
    """Tell the command which study runs from now on. None says that the last one has ended."""
    _send({"study": study})


class _Sender(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _send({"level": record.levelno, "message": record.getMessage()})


def _send(event: dict[str, Any]) -> None:
    if _destination is None:
        return
    with _destination.open("ab") as file:
        file.write(f"{json.dumps(event)}\n".encode())


@contextmanager
def receiving(path: Path) -> Iterator[None]:
    """In the command's process, log what arrives in the file, and make each study a stage."""
    path.touch()
    finished = threading.Event()
    receiver = threading.Thread(target=_receive, args=(path, finished), daemon=True)
    receiver.start()
    try:
        yield
    finally:
        finished.set()
        receiver.join()


def _receive(path: Path, finished: threading.Event) -> None:
    with path.open("rb") as file, ExitStack() as study_stage:
        for line in _follow(file, finished):
            event = json.loads(line)
            if "message" in event:
                logger.log(event["level"], "%s", event["message"])
                continue
            study_stage.close()
            if event["study"]:
                study_stage.enter_context(stage(f"running {event['study']}"))


def _follow(file: BinaryIO, finished: threading.Event) -> Iterator[bytes]:
    """Each whole line of a growing file, until the writer has finished."""
    partial_line = b""
    is_last_read = False
    while not is_last_read:
        is_last_read = finished.wait(_POLL_S)
        *lines, partial_line = (partial_line + file.read()).split(b"\n")
        yield from lines

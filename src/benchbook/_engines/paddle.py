"""Paddle Inference on the CPU, with its own kernels and with oneDNN's."""

from functools import partial

from benchbook._core.errors import Unavailable
from benchbook._engines.engine import Engine, Loaded, Standard, imported


def load(path: str, threads: int, onednn: bool = False) -> Loaded:
    from benchbook._models.paddle_model import predictor

    # Its pools cannot tell the count: it sets them before each call, and to 1 after.
    return Loaded(
        predictor(path, threads, onednn), read=lambda named: [*named.values()], threads=threads
    )


def _require_onednn() -> None:
    if not imported("paddle").base.core.is_compiled_with_onednn():
        raise Unavailable("this build of Paddle has no oneDNN; those for x86-64 do")


ENGINES = {
    "paddle": Standard("paddle", load, require=partial(imported, "paddle"), column="paddle"),
    "paddle-onednn": Engine("paddle", partial(load, onednn=True), require=_require_onednn),
}

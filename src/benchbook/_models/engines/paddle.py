"""Paddle Inference on the CPU, with its own kernels and with oneDNN's."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchbook._core.errors import Unavailable
from benchbook._models.engines.engine import DefaultEngine, Engine, Loaded, Recipe, imported
from benchbook._models.signature import ModelInput


def load(path: str, threads: int, onednn: bool = False) -> Loaded:
    from benchbook._models.loaders.paddle_model import predictor

    ready: list[Callable[[ModelInput], dict[str, Any]]] = []

    def feed(inputs: ModelInput) -> ModelInput:
        if not ready:
            if onednn:  # A hook cannot be removed, so one that is not timed goes first.
                layouts = set()
                predictor(path, threads, True, lambda *to: layouts.add(str(to[2].layout)))(inputs)
                if "ONEDNN" not in layouts:
                    raise Unavailable("oneDNN takes none of this model's operators")
            ready.append(predictor(path, threads, onednn))
        return inputs

    # Its pools cannot tell the count: it sets them before each call, and to 1 after.
    return Loaded(lambda f: ready[0](f), feed, lambda named: [*named.values()], threads=threads)


def _require_onednn() -> None:
    if not imported("paddle").base.core.is_compiled_with_onednn():
        raise Unavailable("this build of Paddle has no oneDNN; those for x86-64 do")


ENGINES = {
    "paddle": DefaultEngine("paddle", load, require=partial(imported, "paddle"), column="paddle"),
    "paddle-onednn": Engine("paddle", partial(load, onednn=True), require=_require_onednn),
}

RECIPES = {
    "paddle": Recipe("paddle", packages="paddlepaddle", settings={"onednn": False}),
    "paddle-onednn": Recipe("paddle", packages="paddlepaddle", settings={"onednn": True}),
}

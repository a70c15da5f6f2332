"""Paddle Inference on the CPU, with its own kernels and with oneDNN's."""

from functools import partial
from typing import Any

from benchbook._core.errors import Unavailable
from benchbook._models.engines.engine import DefaultEngine, Engine
from benchbook._models.engines.loaded_engine import LoadedEngine
from benchbook._models.engines.recipe import Recipe
from benchbook._models.engines.requirements import import_runtime
from benchbook._models.signature import ModelInput


def load(path: str, threads: int, onednn: bool = False) -> LoadedEngine:
    """The predictor is made with the first input, which the check for oneDNN needs."""
    from benchbook._models.loaders.paddle_model import make_predictor

    predict: Any = None

    def prepare(model_input: ModelInput) -> ModelInput:
        nonlocal predict
        if predict is None:
            if onednn:
                _require_onednn_kernels(path, threads, model_input)
            predict = make_predictor(path, threads, onednn)
        return model_input

    return LoadedEngine(
        run=lambda model_input: predict(model_input),
        prepare=prepare,
        read=lambda outputs: list(outputs.values()),
        # Its pools cannot tell the count: it sets them before each call, and to 1 after.
        threads=threads,
    )


def _require_onednn_kernels(path: str, threads: int, model_input: ModelInput) -> None:
    """Watch a call for a tensor in oneDNN's layout.

    A hook cannot be removed, so this takes a predictor of its own, which is not timed.
    """
    from benchbook._models.loaders.paddle_model import make_predictor

    layouts = set()

    def note_layout(_operator: str, _name: str, tensor: Any) -> None:
        layouts.add(str(tensor.layout))

    predict = make_predictor(path, threads, onednn=True, output_hook=note_layout)
    predict(model_input)
    if "ONEDNN" not in layouts:
        raise Unavailable("oneDNN takes none of this model's operators")


def _require_onednn_build() -> None:
    paddle = import_runtime("paddle")
    if not paddle.base.core.is_compiled_with_onednn():
        raise Unavailable("this build of Paddle has no oneDNN; those for x86-64 do")


ENGINES = {
    "paddle": DefaultEngine(
        "paddle", load, require=partial(import_runtime, "paddle"), column="paddle"
    ),
    "paddle-onednn": Engine("paddle", partial(load, onednn=True), require=_require_onednn_build),
}

RECIPES = {
    "paddle": Recipe("paddle", packages="paddlepaddle", settings={"onednn": False}),
    "paddle-onednn": Recipe("paddle", packages="paddlepaddle", settings={"onednn": True}),
}

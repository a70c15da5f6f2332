"""Paddle Inference on the CPU, with its own kernels and with oneDNN's."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchbook._core.errors import Unavailable
from benchbook._engines.engine import Engine, Loaded, Recipe, Standard, imported
from benchbook._models.inputs import Feed


def load(path: str, threads: int, onednn: bool = False) -> Loaded:
    from benchbook._models.paddle_model import predictor

    ready: list[Callable[[Feed], dict[str, Any]]] = []

    def feed(inputs: Feed) -> Feed:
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
    "paddle": Standard("paddle", load, require=partial(imported, "paddle"), column="paddle"),
    "paddle-onednn": Engine("paddle", partial(load, onednn=True), require=_require_onednn),
}

_CODE = """
from paddle import inference

weights = HERE / "model.pdiparams"
config = inference.Config(str(HERE / MODEL), str(weights) if weights.exists() else "")
config.disable_gpu()
config.disable_glog_info()
config.set_cpu_math_library_num_threads(THREADS)
config.{switch}_onednn()
model = inference.create_predictor(config)


def run(feed):
    for name in model.get_input_names():
        model.get_input_handle(name).copy_from_cpu(feed[name])
    model.run()
    return [model.get_output_handle(name).copy_to_cpu() for name in model.get_output_names()]
"""
RECIPES = {
    "paddle": Recipe(_CODE.format(switch="disable"), "paddlepaddle"),
    "paddle-onednn": Recipe(_CODE.format(switch="enable"), "paddlepaddle"),
}

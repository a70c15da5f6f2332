"""The one list of engines. Only the files here know any of them by name."""

from benchbook._engines import onnxruntime, openvino, paddle, pytorch
from benchbook._engines.decoding import Decoding
from benchbook._engines.engine import Engine, Recipe, Standard

#: Each runtime's engines. Two runtimes may be unable to share a process.
RUNTIMES = [pytorch.ENGINES, paddle.ENGINES, onnxruntime.ENGINES, openvino.ENGINES]
BUILT_IN: dict[str, Engine] = {name: e for engines in RUNTIMES for name, e in engines.items()}
#: Those that ``tune`` can ship, and its baseline.
RECIPES: dict[str, Recipe] = (
    onnxruntime.RECIPES | openvino.RECIPES | pytorch.RECIPES | paddle.RECIPES
)
FLOAT = "ort"
#: Those that ``generate`` can run.
DECODINGS: dict[str, Decoding] = pytorch.DECODINGS | onnxruntime.DECODINGS


def defaults(own_form: str) -> dict[str, Standard]:
    """Those that run a model unasked: its own framework, and each device that is here."""
    standard = {name: e for name, e in BUILT_IN.items() if isinstance(e, Standard)}
    return {name: e for name, e in standard.items() if e.takes(own_form) and e.present()}

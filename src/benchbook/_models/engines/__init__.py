"""The one list of engines. Only the files here know any of them by name."""

from benchbook._models.engines import onnxruntime, openvino, paddle, pytorch
from benchbook._models.engines.decoding import Decoding
from benchbook._models.engines.engine import DefaultEngine, Engine, Recipe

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


def defaults(*own_formats: str) -> dict[str, DefaultEngine]:
    """The engines that run models of these formats unasked: their frameworks, and each device."""
    found = {}
    for name, engine in BUILT_IN.items():
        takes_one = any(map(engine.takes, own_formats))
        if takes_one and isinstance(engine, DefaultEngine) and engine.present():
            found[name] = engine
    return found

"""The one list of engines. Only the files here know any of them by name.

An engine is a way to run a model, such as ``ort-int8``. Each runtime's engines are in one file, of
which ``openvino.py`` is the one to copy. To add a runtime:

1. Write ``load(path, threads)``. It runs in the engine's own process, and returns a function from
   a dict of arrays to a list of outputs. To keep conversions out of the timed call, or to give a
   profile, return a ``LoadedEngine`` in its place.
2. Name the file's engines in a dict, ``ENGINES``. Each ``Engine`` says which format of the model
   it takes, what it requires of the machine and, if it is lossy, how far off it may be.
3. Add that dict to ``RUNTIMES``. ``run`` and ``benchbook engines`` need nothing more.
4. For ``tune`` to ship an engine, give it a ``Recipe`` in ``RECIPES``, and its runtime a branch in
   the template of ``predict.py``. For ``generate`` to run it, give it a ``Decoding`` in
   ``DECODINGS``.

Import the runtime only inside functions. Every worker imports these files, and ``--python`` may
name an interpreter that has no more than Python 3.10 and NumPy.

Another package adds an engine through an entry point, which ``plugins.py`` reads.
"""

from benchbook._models.engines import onnxruntime, openvino, paddle, pytorch
from benchbook._models.engines.decoding import Decoding
from benchbook._models.engines.engine import DefaultEngine, Engine
from benchbook._models.engines.recipe import Recipe

#: Each runtime's engines. Two runtimes may be unable to share a process.
RUNTIMES = [pytorch.ENGINES, paddle.ENGINES, onnxruntime.ENGINES, openvino.ENGINES]
BUILT_IN: dict[str, Engine] = {
    name: engine for engines in RUNTIMES for name, engine in engines.items()
}
#: The engines that ``tune`` can ship.
RECIPES: dict[str, Recipe] = (
    onnxruntime.RECIPES | openvino.RECIPES | pytorch.RECIPES | paddle.RECIPES
)
#: The engines that ``generate`` can run.
DECODINGS: dict[str, Decoding] = pytorch.DECODINGS | onnxruntime.DECODINGS
#: The float32 engine that is the baseline of ``tune``.
FLOAT_ENGINE = "ort"


def defaults(*own_formats: str) -> dict[str, DefaultEngine]:
    """The engines that run models of these formats unasked: their frameworks, and each device."""
    chosen = {}
    for name, engine in BUILT_IN.items():
        takes_a_model = any(engine.takes(own_format) for own_format in own_formats)
        if takes_a_model and isinstance(engine, DefaultEngine) and engine.present():
            chosen[name] = engine
    return chosen

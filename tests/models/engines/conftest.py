import sys
import tempfile
from pathlib import Path

import pytest

from benchbook._models.convert import formats
from benchbook._models.convert.cache import ModelFile
from benchbook._models.engines import BUILT_IN
from benchbook._models.engines.engine import workload
from benchbook._models.inference import Inference
from benchbook._models.loaders.source import identify
from benchbook._models.prepare.input_options import InputOptions
from benchbook._models.prepare.preparer import Preparer
from benchbook._models.variants import Variant
from benchbook._process.worker import Worker


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    """One process for a module's tests, so that they pay for a framework's import once."""
    with Worker(1, str(tmp_path_factory.mktemp("worker")), 250) as worker:
        yield worker


@pytest.fixture
def check(tmp_path):
    """Take an ONNX file through the steps of ``run`` in the calling process, without the timing.

    It returns the engine's error and the file that it ran, or raises what the row would say.
    """

    def check_engine(path, engine, inputs=None):
        if isinstance(engine, str):
            engine = BUILT_IN[engine]
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        options = InputOptions(path=str(inputs) if inputs else None)
        model = Preparer(identify(path), options, folder).prepared()
        file = Path(model.file("onnx").path)
        if engine.form != "onnx":
            converted = folder / "converted.onnx"
            formats.write(formats.Conversion(engine.form, model.samples_file), file, converted)
            file = converted
        work = workload(engine, str(file), model.samples_file, model.reference.names)
        variant = Variant("variant", model, engine, ModelFile(str(file), None), threads=1)
        error = Inference([model]).check(variant, work.outputs(work()), model.reference.outputs)
        return error, file

    yield check_engine
    # The steps expect a worker, in which they bar the import of PyTorch.
    if sys.modules.get("torch", "absent") is None:
        del sys.modules["torch"]

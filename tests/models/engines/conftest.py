import pickle
import tempfile
from functools import partial
from pathlib import Path

import cloudpickle
import pytest

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import snapshot
from benchbook._models.convert import formats
from benchbook._models.convert.cache import ModelFile
from benchbook._models.engines import BUILT_IN
from benchbook._models.engines.sample_workload import workload
from benchbook._models.inference import Inference
from benchbook._models.loaders.source import identify
from benchbook._models.prepare.input_options import InputOptions
from benchbook._models.prepare.preparer import Preparer
from benchbook._models.variants import Variant
from benchbook._process.worker import Worker


class ByValue:
    """Pickles a nested function, which a worker could not import."""

    def __init__(self, function):
        self.function = function

    def __reduce__(self):
        return pickle.loads, (cloudpickle.dumps(self.function),)


@pytest.fixture(scope="module")
def in_worker(tmp_path_factory):
    """Call functions in one process for a whole module, which imports each framework once.

    Whatever goes wrong is raised as the ``Failure`` that a row would get.
    """
    with Worker(1, str(tmp_path_factory.mktemp("worker")), 250) as worker:
        yield lambda function, *arguments: worker.call(ByValue(partial(function, *arguments)))


@pytest.fixture
def failure_of(in_worker):
    def call(function, *arguments):
        with pytest.raises(Failure) as caught:
            in_worker(function, *arguments)
        return caught.value

    return call


@pytest.fixture
def check(tmp_path):
    """For a worker: take an ONNX file through the steps of ``run``, without the timing.

    It returns the engine's error and the size of the file that it ran.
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
        outputs = snapshot(work.outputs(work()))
        variant = Variant("variant", model, engine, ModelFile(str(file), None), threads=1)
        error = Inference([model]).check(variant, outputs, model.reference.outputs)
        return error, file.stat().st_size

    return check_engine

"""What predict.py does on a machine that is unlike the one that wrote it."""

import shutil
import subprocess
import sys

import pytest

from benchbook._engines import RECIPES
from benchbook._models.facts import Request
from benchbook._models.inputs import Sizes
from benchbook._models.model import Model
from benchbook._models.source import identify
from benchbook._models.task import Asked, task_of
from benchbook._ort.int8_probe import int8_overflows
from benchbook._ort.providers import is_real
from benchbook._tune.script import script


@pytest.fixture
def load(dense, tmp_path):
    """Write the script for an engine, and return the errors that it prints as it loads."""
    import torch  # noqa: F401  Opening an ONNX file would keep it out of this process.

    task = task_of(Model(Request(identify(dense), Sizes()), tmp_path).facts(), Asked())

    def run(engine, guards_int8=False, under=()):
        path = tmp_path / "predict.py"
        path.write_text(script(RECIPES[engine], str(dense), 1, task, guards_int8))
        return subprocess.run([*under, sys.executable, "-O", path], capture_output=True).stderr

    return run


def test_int8_for_vnni_refuses_to_load_where_it_would_overflow(load):
    under = []
    if not int8_overflows():
        assert b"Traceback" not in load("ort-int8", guards_int8=True)
        if not shutil.which("valgrind"):
            pytest.skip("needs a CPU without VNNI, or valgrind, which offers one")
        under = ["valgrind", "--tool=none", "-q"]
    assert b"overflow on this CPU" in load("ort-int8", guards_int8=True, under=under)


def test_a_cuda_script_does_not_run_on_the_cpu(load):
    assert (b"CUDA did not start" in load("ort-cuda")) != is_real("cuda")

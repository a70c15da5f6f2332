"""The race in MKL's first call is rare, so these tests force its outcome instead."""

import multiprocessing
import os
from types import SimpleNamespace

import numpy as np
import pytest

import benchbook as bb

ANGLES = np.arange(8192, dtype=np.float32) / 32
COSINES = np.cos(ANGLES.astype(np.float64))
FULL_PRECISION = 1e-6


def error_after_losing_the_race():
    """MKL reads this variable as it detects the CPU, and 9 is what the losing thread sees."""
    import torch

    os.environ["MKL_VML_DEBUG_CPU_TYPE"] = "9"
    cosines = torch.from_numpy(ANGLES).cos().numpy()
    return np.abs(cosines - COSINES).max()


def error_of_a_candidate():
    errors = []
    bb.compare({"cos": lambda: errors.append(error_after_losing_the_race())}, 0.01)
    return errors[0]


def error_after_loading_a_model(file):
    from benchbook._models.loaders import pytorch

    pytorch.load(SimpleNamespace(kind="function", location=file, function="make"))
    return error_after_losing_the_race()


def in_a_fork(function, *arguments):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(function(*arguments)))
    process.start()
    sender.close()
    process.join()
    return receiver.recv()


def measure_each_error(model_file):
    """Each case needs an MKL that has made no call. Forks give that for one import of PyTorch."""
    import torch  # noqa: F401

    return {
        "unguarded": in_a_fork(error_after_losing_the_race),
        "candidate": in_a_fork(error_of_a_candidate),
        "model": in_a_fork(error_after_loading_a_model, model_file),
    }


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / "identity.py"
    file.write_text("import torch\ndef make(): return torch.nn.Identity(), torch.ones(1)")
    by_case = bb.isolate(measure_each_error, model_file=file)
    if by_case["unguarded"] < FULL_PRECISION:
        pytest.skip("this PyTorch has no imprecise kernel to choose")
    return by_case


def test_a_candidates_first_call_has_full_precision(errors):
    assert errors["candidate"] < FULL_PRECISION


def test_a_models_reference_has_full_precision(errors):
    assert errors["model"] < FULL_PRECISION

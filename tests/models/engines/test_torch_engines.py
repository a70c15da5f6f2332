"""PyTorch's engines, each of which must run as its name says or be unavailable.

Loading a model changes PyTorch's global settings, so the tests do that in other processes.
"""

import numpy as np
import pytest

import benchbook as bb
from benchbook._models.engines import BUILT_IN
from benchbook._models.engines.pytorch import load

NET = """
import torch

def make():
    layer = torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    return torch.nn.Sequential(torch.nn.Linear(8, 32), layer), torch.randn(2, 5, 8)

def no_matmul():
    return torch.nn.ReLU(), torch.randn(4)

def elsewhere():
    return lambda input: torch.ones(2), torch.randn(4)

def opaque():
    add_one = torch.compiler.disable(lambda x: x + 1)
    return lambda input: add_one(input), torch.ones(2)
"""
SAMPLE = {"input": np.random.default_rng(0).standard_normal((2, 5, 8), np.float32)}


@pytest.fixture
def net(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    return f"{tmp_path}/net.py"


@pytest.fixture
def run_function(net):
    """For a worker: load a function of the net, and return its output's shape and TF32's state."""

    def run(function, options):
        import torch

        (output,) = load(f"{net}:{function}", 1, **options)(SAMPLE)
        return output.shape, torch.backends.cudnn.allow_tf32

    return run


def test_the_path_for_a_device_moves_the_model_and_forbids_tf32(
    run_function, in_worker, failure_of
):
    assert in_worker(run_function, "make", {"device": "cpu"}) == ((2, 5, 32), False)
    failure = failure_of(run_function, "make", {"device": "meta"})
    assert "copy out of meta" in failure.message  # It got that far.


def test_work_that_leaves_the_device_is_not_timed(run_function, failure_of):
    failure = failure_of(run_function, "elsewhere", {"device": "meta"})
    assert failure.status == "unavailable"
    assert "takes its work off meta" in failure.message


def test_eagers_time_is_never_inductors(run_function, failure_of):
    failure = failure_of(run_function, "opaque", {"compiled": True})
    assert failure.status == "unavailable"
    assert "captured no graph" in failure.message


def test_eager_bf16_computes_in_bfloat16_or_says_that_it_would_not(net):
    def outputs_and_refusal():
        (exact,) = BUILT_IN["eager"].load(f"{net}:make", 1)(SAMPLE)
        (rounded,) = BUILT_IN["eager-bf16"].load(f"{net}:make", 1)(SAMPLE)
        try:
            BUILT_IN["eager-bf16"].load(f"{net}:no_matmul", 1)(SAMPLE)
        except bb.Unavailable as error:
            return exact, rounded, str(error)
        return exact, rounded, ""

    exact, rounded, refusal = bb.isolate(outputs_and_refusal)
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.05
    assert "out of bfloat16" in refusal


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_the_gpu_engines_compute_in_float32(net, rows, device):
    table = rows(f"{net}:make", "--engines", "eager-cuda,inductor-cuda")
    assert all(row["status"] == "ok" and row["error"] < 1e-4 for row in table)

"""The race in MKL's first call is rare, so these tests force its outcome instead."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

import benchbook as bb

ANGLES = np.arange(8192, dtype=np.float32) / 32
COSINES = np.cos(ANGLES.astype(np.float64))


def cosines_after_losing_the_race():
    """MKL reads this variable as it detects the CPU, and 9 is what the losing thread sees."""
    import torch

    os.environ["MKL_VML_DEBUG_CPU_TYPE"] = "9"
    return torch.from_numpy(ANGLES).cos().numpy()


def worst_error(cosines):
    return np.abs(cosines - COSINES).max()


@pytest.fixture(scope="module", autouse=True)
def only_where_the_race_can_be_lost():
    if worst_error(bb.isolate(cosines_after_losing_the_race)) < 1e-6:
        pytest.skip("this PyTorch has no imprecise kernel to choose")


def test_a_candidates_first_call_has_full_precision():
    def build():
        import torch  # noqa: F401

        return cosines_after_losing_the_race

    result = bb.compare({"cos": bb.Isolated(build)}, 0.01, reference=COSINES, processes=1)
    assert result.value("error", candidate="cos") < 1e-6


def test_a_models_reference_has_full_precision(tmp_path):
    file = tmp_path / "identity.py"
    file.write_text("import torch\ndef make(): return torch.nn.Identity(), torch.ones(1)")

    def load_and_compute():
        from benchbook._models.loaders import pytorch

        pytorch.load(SimpleNamespace(kind="function", location=file, function="make"))
        return cosines_after_losing_the_race()

    assert worst_error(bb.isolate(load_and_compute)) < 1e-6

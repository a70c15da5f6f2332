import importlib.metadata
import os
import platform
import shutil

import pytest

import benchbook as bb


def test_it_describes_this_machine():
    here = bb.machine()
    assert here.python == platform.python_version()
    assert 1 <= here.cores <= len(os.sched_getaffinity(0))
    assert here.libraries["torch"] == importlib.metadata.version("torch")
    assert here.cpu in str(here)


def test_gpus_are_those_that_nvidia_smi_lists_and_cuda_may_see(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text(
        "#!/bin/sh\necho '0, GPU-a, One, 9.0, 580.1'; echo '1, GPU-b, Two, 8.6, 580.1'"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert bb.machine().gpus == ("Two (capability 8.6, driver 580.1)",)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert bb.machine().gpus == ()


@pytest.mark.parametrize(
    ("compiler", "method"), [("g++", "multiply-adds"), ("none", "NumPy's product")]
)
def test_the_command_prints_measured_limits_with_their_method(
    command, monkeypatch, compiler, method
):
    if compiler == "g++" and not shutil.which(compiler):
        pytest.skip("needs g++")
    monkeypatch.setenv("CXX", compiler)
    status, out, _ = command("machine")
    assert status == 0
    assert all(
        part in out for part in (bb.machine().cpu, "Measured limits", "GFLOP/s", "GB/s", method)
    )

import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys

import pytest

import benchbook as bb


def test_the_description_is_of_this_machine():
    here = bb.machine()
    assert here.python == platform.python_version()
    assert 1 <= here.cores <= len(os.sched_getaffinity(0))
    assert here.libraries["torch"] == importlib.metadata.version("torch")
    assert here.cpu in str(here)


ONE = "One (capability 9.0, driver 580.1)"
TWO = "Two (capability 8.6, driver 580.1)"
NVIDIA_SMI = """#!/bin/sh
case $1 in
    -L) echo 'GPU 0: One (UUID: GPU-aa)'
        echo '  MIG 1g.10gb     Device  0: (UUID: MIG-cc)'
        echo 'GPU 1: Two (UUID: GPU-bb)' ;;
    *) echo '0, GPU-aa, One, 9.0, 580.1'; echo '1, GPU-bb, Two, 8.6, 580.1' ;;
esac
"""


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "nvidia-smi").write_text(script)
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return install


@pytest.mark.parametrize(
    ("visible", "gpus"),
    [
        ("1", [TWO]),
        ("", []),
        ("GPU-b,0", [TWO, ONE]),
        ("0,7,1", [ONE]),
        ("MIG-cc", [f"MIG 1g.10gb of {ONE}"]),
        ("MIG-GPU-aa/1/0", [f"A MIG device of {ONE}"]),
        ("MIG-unknown", []),
    ],
)
def test_gpus_are_those_that_cuda_may_see(nvidia_smi, monkeypatch, visible, gpus):
    nvidia_smi(NVIDIA_SMI)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert list(bb.machine().gpus) == gpus


def test_a_driver_too_old_to_give_the_capability_still_lists_its_card(nvidia_smi):
    nvidia_smi("#!/bin/sh\ncase $1 in *compute_cap*) exit 2; esac; echo '0, GPU-a, K80, 470'")
    assert bb.machine().gpus == ("K80 (driver 470)",)


def test_a_mig_device_that_may_not_be_listed_is_taken_for_the_first_cards(nvidia_smi, monkeypatch):
    nvidia_smi(NVIDIA_SMI.replace("(UUID: MIG-cc)", ""))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-cc")
    assert bb.machine().gpus == (f"A MIG device of {ONE}",)


@pytest.mark.parametrize(
    ("complaint", "fix"),
    [
        ("CUDA error: no kernel image is available for execution on the device", "has kernels"),
        ("The NVIDIA driver on your system is too old (found version 12020).", "update the driver"),
    ],
)
def test_a_card_that_pytorch_lists_but_cannot_use_is_unavailable(
    nvidia_smi, monkeypatch, complaint, fix
):
    import torch

    def refuse(*_, **__):
        raise RuntimeError(f"{complaint}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")

    assert bb.torch_device("cpu") == torch.device("cpu")
    nvidia_smi(NVIDIA_SMI)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", refuse)
    with pytest.raises(bb.Unavailable) as refusal:
        bb.torch_device("cuda")
    assert all(part in str(refusal.value) for part in (complaint, ONE, fix))
    assert "debugging" not in str(refusal.value)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_command_prints_measured_limits_with_their_method():
    def start(compiler):
        command = [sys.executable, "-m", "benchbook", "machine"]
        environment = os.environ | {"CXX": compiler}
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    # Each measures for a set time, so they run side by side.
    with start("g++") as with_compiler, start("none") as without_compiler:
        methods = {"multiply-adds": with_compiler, "NumPy's": without_compiler}
        for method, process in methods.items():
            output, _ = process.communicate()
            assert process.returncode == 0
            for part in (bb.machine().cpu, "Measured limits", "GFLOP/s", "GB/s", method):
                assert part in output


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="needs CPUs to withhold")
@pytest.mark.parametrize(
    ("group", "quotas"),
    [
        ("0::/", {"cpu.max": "50000 100000"}),
        ("0::/pod/job", {"pod/job/cpu.max": "100000 100000"}),
        ("0::/pod/job", {"pod/cpu.max": "100000 100000", "pod/job/cpu.max": "max 100000"}),
        ("4:cpu,cpuacct:/job", {f"job/cpu.cfs_{n}_us": "100000" for n in ("quota", "period")}),
    ],
)
def test_a_quota_counts_wherever_its_group_is(tmp_path, monkeypatch, request, group, quotas):
    import proclimits

    kind = "cgroup2 cgroup2 rw" if group.startswith("0") else "cgroup cgroup rw,cpu,cpuacct"
    (tmp_path / "cgroup").write_text(f"{group}\n")
    (tmp_path / "mountinfo").write_text(f"30 20 0:26 / {tmp_path}/top rw - {kind}\n")
    for name, text in quotas.items():
        path = tmp_path / "top" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    monkeypatch.setattr(proclimits._cgroup, "_PROC_SELF_CGROUP", tmp_path / "cgroup")
    monkeypatch.setattr(proclimits._cgroup, "_PROC_SELF_MOUNTINFO", tmp_path / "mountinfo")
    proclimits.clear_cache()
    request.addfinalizer(proclimits.clear_cache)
    assert bb.machine().cores == 1

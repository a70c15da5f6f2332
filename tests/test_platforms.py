"""What the README and nox install must resolve, from wheels alone, on each supported system."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.whole
ROOT = Path(__file__).parents[1]
NOX = ["--extra=cluster", "--group=test", "--group=lint", "--group=benchmarks", "-cconstraints.txt"]


def resolve(python, system, *wanted):
    """The names of the packages that would be installed."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "-q", "--only-binary", ":all:"]
    command += ["--python-version", python, "--python-platform", system, "--no-annotate"]
    done = subprocess.run(
        [*command, "pyproject.toml", *wanted], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return {line.partition("==")[0] for line in done.stdout.splitlines()}


@pytest.mark.parametrize("more", [[], NOX], ids=["pip", "nox"])
@pytest.mark.parametrize(
    ("python", "system", "paddle"),
    [
        ("3.14", "x86_64-manylinux_2_35", False),
        ("3.12", "aarch64-manylinux_2_35", False),
        ("3.13", "aarch64-apple-darwin", True),
        ("3.12", "x86_64-pc-windows-msvc", True),
        ("3.11", "x86_64-manylinux_2_28", True),
    ],
)
def test_the_gallery_resolves_with_paddle_where_it_has_a_wheel(
    python, system, paddle, more, monkeypatch
):
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "14.0")
    packages = resolve(python, system, "--extra=cpu", "--extra=gallery", *more)
    assert {"onnxruntime", "openvino", "torch", "sphinx-gallery"} <= packages
    assert ("paddlepaddle" in packages) == paddle


@pytest.mark.parametrize("system", ["x86_64-manylinux_2_28", "x86_64-pc-windows-msvc"])
def test_the_cuda_extra_brings_cudas_libraries_with_pytorch_or_without(system):
    alone = resolve("3.12", system, "--extra=cuda")
    assert {"nvidia-cuda-runtime", "nvidia-cublas", "nvidia-curand", "nvidia-cudnn-cu13"} <= alone
    assert not {"torch", "onnxruntime"} & alone
    assert "onnxruntime" not in resolve("3.12", system, "--extra=cuda", "--extra=gallery", *NOX)

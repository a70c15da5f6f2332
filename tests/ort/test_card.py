"""The real onnxruntime-gpu wheel, with a stand-in for the card or with nothing below it."""

import json
import os
import platform
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import benchbook as bb

TESTS = Path(__file__).parents[1]
on_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or bool(bb.machine().gpus),
    reason="the stand-in is for x86 Linux with no GPU",
)
pytestmark = [pytest.mark.whole, on_x86_linux]
STEP = """
import torch
x = torch.ones(4, 4, requires_grad=True)
torch.compile(lambda x: (x @ x).sum(), backend="ort", options={"strict": True})(x).backward()
print(x.grad.sum().item())
"""


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    return runpy.run_path(TESTS / "stand_ins/card.py")["lay_out"](tmp_path_factory.mktemp("card"))


def python(variables, *arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
    return done.stdout


def test_the_backend_trains_on_the_cpu_with_no_library_of_nvidias(card):
    assert python({"PYTHONPATH": card["PYTHONPATH"]}, "-c", STEP) == "128.0\n"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"CARD_FAULT": "driver"}, ["version is insufficient", "Stand-in", "update the driver"]),
        ({"CARD_FAULT": "kernels"}, ["no kernel image", "Stand-in", "has kernels for this card"]),
        ({"LD_LIBRARY_PATH": ""}, ["did not load", "'cuda' extra"]),
    ],
)
def test_a_provider_that_cannot_compute_is_unavailable_with_the_fix(card, dense, changes, words):
    flags = ["--engines", "ort-cuda,ort", "--budget", 0.05, "--processes", 1, "--json"]
    cuda, cpu = json.loads(python(card | changes, "-m", "benchbook", "run", dense, *flags))
    assert (cuda["status"], cuda["median_s"], cpu["verdict"]) == ("unavailable", None, "baseline")
    assert all(word in cuda["message"] for word in ["installed but cannot start", *words])
    assert len(cuda["message"]) < 300


def test_a_provider_that_computes_is_used_and_gets_no_operator_times(card, write_model, tmp_path):
    model = write_model("(float[8] x) => (float[8] y) { y = Neg(x) }")
    flags = ["--engines", "ort,ort-cuda", "--budget", 0.05, "--processes", 1]
    flags += ["--html", tmp_path / "page.html", "-o", tmp_path / "run.json"]
    python(card, "-m", "benchbook", "run", model, *flags)
    cpu, cuda = bb.load(tmp_path / "run.json")._record.candidates
    assert (cuda.status, cuda.placement) == ("ok", "1 on cuda")
    assert (list(cpu.operators), cuda.operators) == (["Neg"], {})


@pytest.mark.timeout(900)
@pytest.mark.parametrize("tests", ["on_card.py", "test_operators.py"])
def test_the_provider_takes_all_that_the_backend_gives_it(card, tests):
    path = {"PYTHONPATH": f"{card['PYTHONPATH']}:{TESTS / 'stand_ins'}"}
    flags = ["-q", "-p", "as_cuda", "-p", "no:cacheprovider", "--show-capture=no", "--tb=short"]
    flags += ["-k", "not reach_every_lowering"]  # Some are for the CPU alone.
    assert " passed" in python(card | path, "-m", "pytest", *flags, TESTS / "backend" / tests)

"""What every command does: its log, and how it ends on an error."""

import re

import pytest

import benchbook as bb
from benchbook._cli.main import COMMANDS

QUICK = ("--budget", 0.02, "--processes", 1)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_takes_verbose(command, name):
    assert "--verbose" in command(name, "--help")[1]


def test_verbose_logs_stages_their_times_the_cache_and_what_workers_print(
    dense, command, in_workers
):
    in_workers("print('a word from a library')")
    status, out, err = command("run", dense, *QUICK, "--engines", "ort-int8", "--verbose")
    assert status == 0
    assert re.search(r"(?m)^run \d:\d\d converting the model to int8 took \d+\.\d s$", err)
    assert re.search(r"worker \d+: a word from a library", err)
    assert re.search(r"worker \d+: loading the model took", err)
    assert "cache miss" in err
    assert "converting" not in out
    assert command("run", dense, *QUICK, "--engines", "ort-int8")[2] == ""


def test_a_fault_of_our_own_is_not_blamed_on_the_user(command, monkeypatch):
    monkeypatch.setitem(vars(bb), "machine", lambda: int("no number"))
    status, _, err = command("machine")
    assert status == 70
    assert "Traceback" in err
    assert "internal error" in err


def test_a_fault_of_our_own_in_a_worker_is_not_blamed_on_the_model(dense, command, in_workers):
    in_workers(
        "from benchbook._models.inputs import sample_file\n"
        "sample_file.write = lambda *_: int('no number')"
    )
    status, _, err = command("run", dense, *QUICK, "--engines", "ort")
    assert status == 70
    assert "in prepared" in err  # The worker's own traceback.


def test_a_model_that_kills_its_worker_is_refused(dense, refusal, in_workers):
    in_workers(
        "import os, sys\n"
        "sys.addaudithook(lambda e, a: e == 'open' and 'net.onnx' in str(a[0]) and os.abort())"
    )
    assert "cannot prepare" in refusal(dense, "--engines", "ort")


@pytest.mark.parametrize("name", ["m.gguf", "m.onnx", "m.py", "folder"])
def test_generate_suggests_only_the_models_that_it_takes(command, tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / name).touch()
    status, _, err = command("generate", tmp_path / name, "-o", tmp_path / "out.json")
    assert status == 2
    assert "generate takes a Hugging Face id or folder" in err
    assert "Paddle" not in err
    assert ".onnx file" not in err

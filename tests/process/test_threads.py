import importlib.util
import os

import numpy as np
import psutil
import pytest

import benchbook as bb

MORE_THAN_THE_CORES = os.cpu_count() + 1


def needs(module):
    return pytest.param(
        module, marks=pytest.mark.skipif(not importlib.util.find_spec(module), reason="is absent")
    )


def engine(name, model, chosen=None):
    """NumPy's and PyTorch's calls give their own count of their threads."""
    import threadpoolctl

    if name == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = chosen or 0
        session = bb.ort_session(model, options=options)
        return lambda: session.run(None, {"x": np.ones((1, 64), "f")})
    if name == "torch":
        import torch

        torch.set_num_threads(chosen) if chosen else torch.ones(300, 300).mm(torch.ones(300, 300))
        return torch.get_num_threads
    threadpoolctl.threadpool_limits(chosen)
    count = threadpoolctl.threadpool_info()[0]["num_threads"]
    return lambda: count


@pytest.mark.parametrize("name", ["numpy", needs("torch")])
def test_an_engine_gets_its_count_even_past_the_physical_cores(name, dense, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    candidate = bb.Isolated(engine, name=name, model=dense)
    wanted = {"threads": MORE_THAN_THE_CORES, "reference": MORE_THAN_THE_CORES}
    result = bb.compare({name: candidate}, 0.01, processes=1, **wanted)
    assert result.table["threads"][0] == MORE_THAN_THE_CORES
    assert os.environ["OMP_NUM_THREADS"] == "1"


@pytest.mark.parametrize("name", ["numpy", "onnxruntime", needs("torch")])
def test_a_row_has_the_count_that_its_engine_reports(name, dense):
    candidate = bb.Isolated(engine, name=name, model=dense, chosen=1)
    result = bb.compare({name: candidate}, 0.01, threads=2, processes=1)
    assert result.table["threads"][0] == 1
    assert f"{name} ran on 1 thread, though it was given 2." in repr(result)


@pytest.mark.skipif(not hasattr(psutil.Process, "cpu_affinity"), reason="needs an affinity")
def test_the_default_count_follows_the_callers_cpus(dense):
    allowed = (this := psutil.Process()).cpu_affinity()
    this.cpu_affinity(allowed[:1])
    try:
        candidate = bb.Isolated(engine, name="numpy", model=dense)
        result = bb.compare({"a": candidate}, 0.01, processes=1, reference=1)
    finally:
        this.cpu_affinity(allowed)
    assert result.table["threads"][0] == 1


@pytest.mark.parametrize("name", [needs("torch")])
def test_engines_that_disagree_in_one_process_give_no_count(name, dense):
    def both():
        unused, call = bb.ort_session(dense), engine(name, dense, chosen=1)
        return lambda: unused and call()

    result = bb.compare({name: bb.Isolated(both)}, 0.01, threads=2, processes=1)
    assert result.table["threads"].isna().all()
    assert "threads: not known" in " ".join(repr(result).split())

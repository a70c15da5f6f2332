import importlib.util
import os

import numpy as np
import psutil
import pytest

import benchbook as bb
from benchbook._core import stats, threads
from benchbook._process.worker import Worker

MORE_THAN_THE_CORES = os.cpu_count() + 1
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


def numpy_engine(chosen=None):
    """A call that gives the thread count of NumPy's BLAS."""
    import threadpoolctl

    threadpoolctl.threadpool_limits(chosen)
    count = threadpoolctl.threadpool_info()[0]["num_threads"]
    return lambda: count


def test_numpy_gets_its_count_even_past_the_physical_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    wanted = {"threads": MORE_THAN_THE_CORES, "reference": MORE_THAN_THE_CORES}
    result = bb.compare({"numpy": bb.Isolated(numpy_engine)}, 0.01, processes=1, **wanted)
    assert result.table["threads"][0] == MORE_THAN_THE_CORES
    assert os.environ["OMP_NUM_THREADS"] == "1"


@needs_torch
def test_pytorch_gets_its_count_past_the_physical_cores_and_may_choose_another(monkeypatch):
    def build():
        import torch

        torch.ones(300, 300).mm(torch.ones(300, 300))
        given = torch.get_num_threads()
        torch.set_num_threads(1)
        return lambda: given

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    wanted = {"threads": MORE_THAN_THE_CORES, "reference": MORE_THAN_THE_CORES}
    result = bb.compare({"torch": bb.Isolated(build)}, 0.01, processes=1, **wanted)
    assert (result.table["status"][0], result.table["threads"][0]) == ("ok", 1)


@pytest.mark.parametrize("name", ["numpy", "onnxruntime"])
def test_a_row_has_the_count_that_its_engine_reports(name, dense):
    def build():
        if name == "numpy":
            return numpy_engine(chosen=1)
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = bb.ort_session(dense, options=options)
        return lambda: session.run(None, {"x": np.ones((1, 64), "f")})

    result = bb.compare({name: bb.Isolated(build)}, 0.01, threads=2, processes=1)
    assert result.table["threads"][0] == 1
    assert f"{name} ran on 1 thread, though it was given 2." in repr(result)


def test_the_blas_that_comes_with_the_statistics_is_not_counted(tmp_path):
    with Worker(2, str(tmp_path), timeout=120) as worker:
        worker.call(exec, "import numpy, threadpoolctl; threadpoolctl.threadpool_limits(1)", {})
        worker.call(stats.share_interval, 0.5, 10)
        assert worker.call(threads.in_use, [], False) == 1


@pytest.mark.skipif(not hasattr(psutil.Process, "cpu_affinity"), reason="needs an affinity")
def test_the_default_count_follows_the_callers_cpus():
    this_process = psutil.Process()
    allowed = this_process.cpu_affinity()
    this_process.cpu_affinity(allowed[:1])
    try:
        result = bb.compare({"a": bb.Isolated(numpy_engine)}, 0.01, processes=1, reference=1)
    finally:
        this_process.cpu_affinity(allowed)
    assert result.table["threads"][0] == 1


@needs_torch
def test_engines_that_disagree_in_one_process_give_no_count(dense):
    def build():
        import torch

        torch.set_num_threads(1)
        unused_session = bb.ort_session(dense)
        return lambda: unused_session is not None

    result = bb.compare({"both": bb.Isolated(build)}, 0.01, threads=2, processes=1)
    assert result.table["threads"].isna().all()
    assert "threads: not known" in " ".join(repr(result).split())

"""The time that is reported is that of the work that was asked for."""

import functools
import random
import time
import types
from collections import Counter, defaultdict, deque
from collections.abc import Sequence

import dask
import dask.array
import numpy as np
import pytest
import torch

import benchbook as bb

PAUSE_S = 0.01


def slowly(x):
    time.sleep(PAUSE_S)
    return x


class Deferred:
    def __array__(self, dtype=None, copy=None):
        return slowly(np.ones(4))


class Mapped(Sequence):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return slowly([1.5][index])


def blocks():
    return dask.array.ones(4).map_blocks(slowly, meta=np.ones(0))


LAZY = {
    "dask": blocks,
    "delayed": lambda: dask.delayed(slowly)(3),
    "nested": lambda: {"x": (1, blocks())},
    "in a subclass": lambda: defaultdict(list, x=deque([blocks()])),
    "array protocol": Deferred,
    "sequence": Mapped,
}


@pytest.mark.parametrize("kind", LAZY)
def test_a_lazy_result_is_computed_within_the_timing(kind):
    result = bb.compare({"lazy": LAZY[kind]}, 0.01)
    assert result.table[["median_s", "first_call_s"]].min(axis=None) >= PAUSE_S
    assert "so computing that is timed" in repr(result)


def test_every_process_computes_a_lazy_result():
    class Sleepy:  # It is local, so that no worker has to import this module and PyTorch.
        def __array__(self, dtype=None, copy=None):
            time.sleep(PAUSE_S)
            return np.ones(4)

    result = bb.compare({"lazy": bb.Isolated(lambda: Sleepy)}, 0.01, processes=2)
    assert result.samples["time_s"].min() >= PAUSE_S


def test_a_wrapper_of_values_that_exist_is_not_lazy():
    class Holder:
        values = np.ones(10**6)

        def __array__(self, dtype=None, copy=None):
            return self.values

    assert "lazy" not in repr(bb.compare({"a": Holder}, 0.01))


SHUFFLED = tuple(random.Random(0).sample(range(20_000), 20_000))


def shuffled():
    return list(SHUFFLED)


def sort_list(data):
    data.sort()
    return data[0]


def sort_array(data):
    np.asarray(data).sort(kind="stable")
    return int(data[0])


@pytest.mark.parametrize(
    ("make", "change"), [(list, sort_list), (np.array, sort_array), (torch.tensor, sort_array)]
)
@pytest.mark.parametrize("how", ["closure", "partial", "attribute"])
def test_a_call_that_leaves_itself_less_to_do_is_refused_and_undone(make, change, how):
    data = make(shuffled())
    holder = types.SimpleNamespace(_data=data)
    call = {
        "closure": lambda: change(data),
        "partial": functools.partial(change, data),
        "attribute": lambda: change(holder._data),
    }[how]
    table = bb.compare({"a": lambda: 0, "b": call}, 0.01, expect={"b": "mismatch"}).table
    assert "it reorders its input" in table["message"][1]
    assert np.array_equal(data, shuffled())


def test_an_isolated_baseline_that_sorts_its_input_is_refused():
    def build():
        return random.Random(0).sample(range(50_000), 50_000).sort

    with pytest.raises(bb.BaselineError, match="copy that inside the call"):
        bb.compare({"a": bb.Isolated(build)}, 0.01)


def test_buffers_state_and_copies_are_fair():
    data = shuffled()
    x = np.array(data, float)
    out = np.empty_like(x)
    weights = np.zeros(100)
    log = [0] * 100

    def step():
        weights[:] += 1
        log.append(1)
        return 0

    candidates = {
        "copy": lambda: sort_list(data.copy()),
        "buffer": lambda: int(np.multiply(x, 2, out=out).min()),
        "state": step,
    }
    assert list(bb.compare(candidates, 0.01).table["status"]) == ["ok"] * 3
    assert weights[0] == len(log) - 100
    assert np.array_equal(out, 2 * x)


@pytest.mark.parametrize("kind", [list, deque, set, Counter])
def test_a_queue_that_is_emptied_once_gets_a_note_and_is_not_refilled(kind):
    pending = kind(range(1000))
    items = []

    def count():
        items.extend(pending)
        pending.clear()
        return len(items)

    assert "its first call shortens 'pending'" in repr(bb.compare({"a": count}, 0.01))
    assert (len(pending), len(items)) == (0, 1000)


def test_an_iterator_is_refused_under_a_distance_too():
    with pytest.raises(bb.BaselineError, match="map has not done its work"):
        bb.compare({"a": lambda: map(abs, range(9))}, 0.01, check=lambda a, b: 0)


def test_a_table_that_is_filled_once_is_left_filled():
    table = np.zeros(100)
    ready = []

    def look_up():
        if not ready:
            table[:] = np.arange(100)
            table.flags.writeable = False
            ready.append(True)
        return table[7]

    assert bb.compare({"a": lambda: 7.0, "b": look_up}, 0.01).table["status"][1] == "ok"


@pytest.mark.parametrize("as_module", [False, True])
def test_eager_time_past_the_recompile_limit_is_not_called_compiled(as_module):
    class Scores(torch.nn.Module):
        def forward(self, x):
            return (x @ x.t()).softmax(-1)

    torch.compiler.reset()
    plain = Scores() if as_module else lambda x: (x @ x.t()).softmax(-1)
    compiled = torch.compile(plain, backend="eager", dynamic=False)
    early, *others, late = (torch.zeros(rows, 3) for rows in range(2, 12))
    for x in (early, *others, late):
        compiled(x)
    for x, status in ((early, "ok"), (late, "failed")):
        pair = {"plain": lambda x=x: plain(x), "compiled": lambda x=x: compiled(x)}
        table = bb.compare(pair, 0.01, expect={"compiled": status}).table
        assert list(table["status"]) == ["ok", status]
    assert "recompile limit of 8" in table["message"][1]
    torch.compiler.reset()

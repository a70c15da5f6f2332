import ctypes
import os
import pty
import signal
import subprocess
import sys
import termios
import time

import numpy as np
import pytest

import benchbook as bb


def test_grid_varies_the_last_axis_fastest():
    assert [tuple(p.values()) for p in bb.grid(a=[1, 2], b=iter("xy"))] == [
        (1, "x"),
        (1, "y"),
        (2, "x"),
        (2, "y"),
    ]


def test_figures_follow_the_point_and_its_status():
    runs = bb.sweep(lambda n: {"square": np.int64(n * n), "pid": os.getpid()}, bb.grid(n=[2, 3]))
    assert list(runs.table)[:5] == ["n", "status", "message", "square", "pid"]
    assert list(runs.table["square"]) == [4, 9]
    assert len({*runs.table["pid"], os.getpid()}) == 3
    assert set(runs.table["machine"]) == {bb.machine().name}


def test_a_comparison_gives_a_row_for_each_candidate_and_its_warning():
    def study(n):
        return bb.compare({"a": lambda: 1, "b": lambda: n}, 0.01)

    with pytest.warns(bb.ResultWarning, match=r"point \(n=2\): candidate 'b': mismatch"):
        runs = bb.sweep(study, bb.grid(n=[1, 2]))
    assert list(runs.table["status"]) == ["ok", "ok", "ok", "mismatch"]
    assert len(runs.comparisons[0].samples) >= 12


def test_a_figure_never_replaces_a_column():
    table = bb.sweep(lambda n, m: {"n": 5, "m": m, "status": "x"}, [{"n": 1, "m": 2}]).table
    assert list(table.loc[0, ["n", "n_result", "status", "status_result"]]) == [1, 5, "ok", "x"]
    assert "m_result" not in table


def test_every_bad_end_is_a_row_and_the_sweep_goes_on(tmp_path, gone, eventually):
    def study(end):
        if end == "unavailable":
            raise bb.Unavailable("no device")
        if end == "fork":
            if not os.fork():
                (tmp_path / "orphan").write_text(str(os.getpid()))
                time.sleep(600)
            while not (tmp_path / "orphan").exists() or not (tmp_path / "orphan").read_text():
                time.sleep(0.01)
            os._exit(1)
        return {
            "raise": lambda: 1 / 0,
            "exit": lambda: sys.exit(0),
            "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
            "crash": lambda: ctypes.string_at(0),
            "number": lambda: 3,
            "loud": lambda: {"written": os.write(1, b"\xff" * 10**7) + os.write(2, b"x" * 10**7)},
        }[end]()

    expected = {
        "raise": ("failed", "ZeroDivisionError"),
        "exit": ("failed", "SystemExit"),
        "kill": ("killed", "out of memory"),
        "crash": ("killed", "SIGSEGV"),
        "fork": ("failed", "status 1"),
        "number": ("failed", "not int"),
        "unavailable": ("unavailable", "no device"),
        "loud": ("ok", ""),
    }
    with pytest.warns(bb.ResultWarning):
        table = bb.sweep(study, bb.grid(end=expected)).table
    for row in table.itertuples():
        assert row.status == expected[row.end][0]
        assert expected[row.end][1] in str(row.message)
    eventually(lambda: gone((tmp_path / "orphan").read_text()))


def test_a_point_that_hangs_is_a_row_and_the_sweep_goes_on():
    with pytest.warns(bb.ResultWarning, match=r"timeout: no result after 0\.3 s"):
        runs = bb.sweep(lambda: time.sleep(600), [{}, {}], timeout=0.3)
    assert list(runs.table["status"]) == ["timeout", "timeout"]


def test_a_missing_framework_names_its_extra():
    def study():
        sys.modules["paddle"] = None
        import paddle  # noqa: F401

    with pytest.warns(bb.ResultWarning, match="'paddle' extra"):
        bb.sweep(study, [{}])


def test_the_progress_bar_shows_on_a_terminal_only():
    command = [sys.executable, "-c", "import benchbook as bb; bb.sweep(dict, [{}])"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run(command, stderr=terminal, check=True)
    assert b"0/1" in os.read(screen, 10_000)
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bb.grid(device="cpu"), r"write device=\['cpu'\]"),
        (lambda: bb.grid(n=[]), "no values for n"),
        (lambda: bb.sweep(dict, {"n": [1]}), "list of dicts"),
        (lambda: bb.sweep(lambda n: {}, [{"m": 1}]), "cannot take the parameters"),
        (lambda: bb.sweep(dict, [{"status": 1}]), "rename that parameter"),
        (lambda: bb.sweep(dict, [{}], timeout=-1), "timeout must be"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_unusual_parameters_are_shown_and_plotted():
    points = bb.grid(wide=[np.longdouble(0.5)], call=[lambda: 1], options=[{"a": 1}, {"a": 2}])
    runs = bb.sweep(lambda **_: {"y": 1}, points)
    assert runs.table["wide"][0] == 0.5
    assert runs.table["call"][0].startswith("lambda at line")
    assert [t.get_text() for t in runs.plot("y").get_xticklabels()] == ["{'a': 1}", "{'a': 2}"]

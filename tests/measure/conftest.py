import pytest

from benchbook._measure import rounds, starting, stopwatch


@pytest.fixture
def taking(monkeypatch):
    """Functions that take a set time on a clock of their own, so that no test races the machine."""
    now_ns = 0
    monkeypatch.setattr(stopwatch, "perf_counter_ns", lambda: now_ns)
    monkeypatch.setattr(starting, "perf_counter", lambda: now_ns / 1e9)
    monkeypatch.setattr(rounds, "perf_counter", lambda: now_ns / 1e9)

    def make(seconds):
        def call():
            nonlocal now_ns
            call_s = seconds() if callable(seconds) else seconds
            now_ns += round(1e9 * call_s)
            return 1

        return call

    return make

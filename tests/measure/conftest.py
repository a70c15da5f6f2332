import pytest

from benchbook._measure import stopwatch


@pytest.fixture
def taking(monkeypatch):
    """Functions that take a set time on a clock of their own, so that no test races the machine."""
    now = [0]
    monkeypatch.setattr(stopwatch, "perf_counter_ns", lambda: now[0])
    monkeypatch.setattr("benchbook._measure.starting.perf_counter", lambda: now[0] / 1e9)
    monkeypatch.setattr("benchbook._measure.rounds.perf_counter", lambda: now[0] / 1e9)

    def make(seconds):
        def call():
            now[0] += round(1e9 * (seconds() if callable(seconds) else seconds))
            return 1

        return call

    return make

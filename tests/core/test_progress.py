import io

from benchbook._core import progress
from benchbook._core.log import stage


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_after_a_silence_a_log_gets_the_innermost_stage(monkeypatch, eventually):
    log = io.StringIO()
    monkeypatch.setattr("sys.stderr", log)
    with progress.reporting("tune", longest_silence_s=0.1), stage("searching"):
        with stage("trying int8"):
            eventually(lambda: "still trying int8" in log.getvalue())
        eventually(lambda: "still searching" in log.getvalue())
    assert log.getvalue().startswith("tune 0:")


def test_a_terminal_is_told_of_a_new_stage(monkeypatch, eventually):
    terminal = Terminal()
    monkeypatch.setattr("sys.stderr", terminal)
    with progress.reporting_if_watched("run"), stage("exporting"):
        eventually(lambda: "exporting" in terminal.getvalue())
        assert not progress.is_wanted()  # A sweep within it draws no bar of its own.
    assert "still" not in terminal.getvalue()
    assert progress.is_wanted()


def test_a_python_function_that_nobody_watches_reports_nothing(monkeypatch):
    monkeypatch.setattr("sys.stderr", io.StringIO())
    assert not progress.is_wanted()

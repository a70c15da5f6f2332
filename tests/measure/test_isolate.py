import os
import sys

import pytest

import benchbook as bb


def test_it_returns_the_value_from_a_fresh_process():
    class Local:
        pid = 0

    def build(function):
        import this  # noqa: F401

        made = Local()
        made.pid = os.getpid() * function
        return made

    assert bb.isolate(build, function=1).pid not in (0, os.getpid())
    assert "this" not in sys.modules


def test_errors_arrive_as_themselves_and_a_death_says_its_cause():
    class Fussy(Exception):
        def __init__(self, one, two):
            super().__init__(f"{one} and {two}")

    def fail(error):
        raise error()

    with pytest.raises(bb.Unavailable, match="no card") as caught:
        bb.isolate(fail, error=lambda: bb.Unavailable("no card"))
    assert "in fail" in caught.value.__notes__[0]
    with pytest.raises(RuntimeError, match="Fussy: 1 and 2"):
        bb.isolate(fail, error=lambda: Fussy(1, 2))
    with pytest.raises(RuntimeError, match="SIGABRT"):
        bb.isolate(os.abort)
    with pytest.raises(RuntimeError, match="cannot be sent back"):
        bb.isolate(lambda: (n for n in ()))


def test_a_row_that_was_not_expected_warns_from_an_isolated_call_too():
    with pytest.warns(bb.ResultWarning, match="'wrong': mismatch"):
        result = bb.isolate(lambda: bb.compare({"right": lambda: 1, "wrong": lambda: 2}, 0.01))
    assert result.verdict("wrong") == "mismatch"

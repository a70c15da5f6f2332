import pickle

import pytest

from benchbook._core.errors import NO_COMPILER, BadInput, Unavailable, as_failure


def wrapped_by_torch(inner):
    error = RuntimeError("backend='inductor' raised")
    error.inner_exception = inner
    return error


@pytest.mark.parametrize(
    ("error", "status", "message", "unexpected"),
    [
        (BadInput("no such column"), "failed", "no such column", False),
        (Unavailable("no NPU"), "unavailable", "no NPU", False),
        (wrapped_by_torch(Unavailable("no NPU")), "unavailable", "no NPU", False),
        (wrapped_by_torch(OSError("Compiler: cl is not found")), "unavailable", NO_COMPILER, False),
        (MemoryError(), "failed", "MemoryError", False),
        (ValueError("two\n  lines"), "failed", "ValueError: two lines", True),
    ],
)
def test_an_exception_gets_its_status_and_message_across_processes(
    error, status, message, unexpected
):
    failure = pickle.loads(pickle.dumps(as_failure(error)))
    assert (failure.status, failure.message, failure.unexpected) == (status, message, unexpected)


def test_the_whole_text_adds_only_the_causes_that_the_message_leaves_out():
    error = ValueError("the export failed")
    error.__cause__ = TypeError("\x1b[31mno such operator\x1b[0m")
    assert as_failure(error).whole() == "ValueError: the export failed\n\nno such operator"


def test_the_whole_text_fits_a_spreadsheets_cell():
    text = as_failure(ValueError("x" * 100_000)).whole()
    assert len(text) < 32_767
    assert "characters are left out" in text

import pytest

from benchbook._report import kinds


@pytest.mark.parametrize("name", kinds.KINDS)
def test_each_kind_names_code_that_exists_and_saves_under_that_kind(name):
    kind = kinds.KINDS[name]
    assert isinstance(kinds.imported(kind.record), type)
    assert kinds.imported(kind.result)._kind == name
    assert callable(kinds.imported(kind.page))

"""Builds that choose a copy of a module by its folder."""

import sys

import pytest

import benchbook as bb

GUARD = """
import importlib, sys
{opening}

def inserted(root):
    sys.path.insert(0, root)
    from words import VERSION
    return lambda: VERSION

def restored(root):
    sys.path.insert(0, root)
    import words
    sys.path.remove(root)
    return lambda: words.VERSION

def by_name(root):
    sys.path.insert(0, root)
    return lambda: importlib.import_module("words").VERSION
"""


@pytest.fixture
def guard(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/words.py").write_text("VERSION = 'old'")
    (tmp_path / "words.py").write_text("VERSION = 'new'")
    monkeypatch.syspath_prepend(tmp_path)

    def load(opening):
        for folder in (tmp_path, tmp_path / "old"):  # An old checkout has the benchmark too.
            (folder / "guard.py").write_text(GUARD.format(opening=opening))
        return __import__("guard")

    yield load
    for name in ("guard", "words"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("build", ["inserted", "restored", "by_name"])
def test_a_copy_that_was_already_imported_is_not_timed_under_anothers_name(build, guard, tmp_path):
    old = bb.Isolated(getattr(guard("import words"), build), root=str(tmp_path / "old"))
    with pytest.raises(bb.BaselineError, match="words was already imported"):
        bb.compare({"old": old}, 0.01, processes=1)


def test_a_build_that_gets_the_copy_that_it_chose_is_timed(guard, tmp_path):
    old = bb.Isolated(guard("").inserted, root=str(tmp_path / "old"))
    assert bb.compare({"old": old}, 0.01, processes=1, reference="old").row()["status"] == "ok"

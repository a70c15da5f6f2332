import os
import sys

import pytest

import benchbook as bb
from benchbook._core.threads import usable_cpus
from benchbook._measure import opening


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ('"""Doc."""\nimport a.b as c, d\nfrom e import f, g\nreturn lambda: c', "a.b d e"),
        ("import os\nos.environ['MODE'] = '1'\nimport a", "os"),
        ("import a\nif x:\n    import b", "a"),
        ("import a\ntry:\n    import b\nexcept ImportError:\n    pass", "a"),
        ("try: import a\nexcept ImportError: pass", ""),
        ("from .a import b\nimport c", ""),
        ("import a\nyield", ""),
    ],
)
def test_only_the_imports_before_any_other_statement_are_leading(body, names):
    exec("def build(x):\n    " + body.replace("\n", "\n    "), scope := {})
    assert [name for name, _ in opening._leading_imports(scope["build"])] == names.split()


@pytest.mark.skipif(usable_cpus() < 2, reason="one CPU starts one process at a time")
def test_libraries_load_before_either_build_runs_and_a_users_module_in_its_turn(
    tmp_path, monkeypatch
):
    # Each notes how many workers have ONNX Runtime loaded by now.
    (tmp_path / "my_model.py").write_text(
        "import psutil\n"
        "workers = psutil.Process().parent().children()\n"
        "loaded = sum(any('onnxruntime' in m.path for m in w.memory_maps()) for w in workers)\n"
        f"print('import', loaded, file=open({str(tmp_path / 'log')!r}, 'a'), flush=True)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def build(log):
        import onnxruntime  # noqa: F401, I001
        import my_model  # noqa: F401

        with open(log, "a") as file:
            print("build", file=file)
        return int

    pair = {name: bb.Isolated(build, log=tmp_path / "log") for name in "ab"}
    bb.compare(pair, 0.05, processes=1)
    assert (tmp_path / "log").read_text().splitlines() == ["import 2", "build"] * 2


def test_a_setting_made_before_an_import_still_comes_first():
    def build():
        os.environ["MODE"] = str("onnxruntime" in sys.modules)
        import onnxruntime  # noqa: F401

        return lambda: os.environ["MODE"]

    pair = {name: bb.Isolated(build) for name in "ab"}
    assert list(bb.compare(pair, 0.05, reference="False", processes=1).table.status) == ["ok"] * 2


def test_a_leading_import_that_fails_costs_only_its_row():
    def build():
        import numpy.absent  # noqa: F401

    pair = {"a": bb.Isolated(lambda: int), "b": bb.Isolated(build)}
    row = bb.compare(pair, 0.05, expect={"b": "failed"}, processes=1).table.iloc[1]
    assert "No module named 'numpy.absent'" in row.message

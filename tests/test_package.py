import subprocess
import sys

import benchbook as bb

HEAVY = {"dask", "matplotlib", "onnxruntime", "paddle", "pandas", "scipy", "torch"}


def modules_loaded_by(code):
    program = f"import sys, benchbook as bb; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_importing_loads_no_other_part_of_the_package_and_not_numpy():
    loaded = modules_loaded_by("pass")
    assert not [name for name in loaded if name.startswith(("benchbook.", "numpy"))]


def test_measuring_loads_no_framework_or_plotting():
    loaded = modules_loaded_by("bb.compare({'a': int}, 0.01); bb.sweep; bb.machine()")
    assert not loaded & (HEAVY - {"scipy"})


def test_a_candidates_worker_loads_no_heavy_library():
    def build():
        return lambda: sorted(HEAVY.intersection(sys.modules))

    result = bb.compare({"a": bb.Isolated(build)}, 0.01, processes=1, reference=[])
    assert result.table["status"][0] == "ok"


def test_every_public_name_resolves_and_is_documented():
    assert {"compare", "page", "Isolated"} <= set(bb.__all__)
    assert dir(bb) == bb.__all__
    assert all(getattr(bb, name).__doc__ for name in bb.__all__)
    assert not hasattr(bb, "nothing")

import subprocess
import sys

import benchbook as bb


def test_importing_and_measuring_load_no_framework_or_plotting():
    code = (
        "import sys, benchbook as bb; bb.compare({'a': int}, 0.01); bb.sweep; bb.machine();"
        "print(*{'torch', 'paddle', 'onnxruntime', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_every_public_name_resolves_and_is_documented():
    assert all(getattr(bb, name).__doc__ for name in bb.__all__)
    assert not hasattr(bb, "nothing")

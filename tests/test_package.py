import ast
import subprocess
import sys
from pathlib import Path

import benchbook as bb

# Each part may import those listed for it.
ALLOWED = {
    "_core": set(),
    "_report": {"_core"},
    "_process": {"_core"},
    "_measure": {"_core", "_process", "_report"},
    "_sweep": {"_core", "_process", "_report", "_measure"},
    "_ort": {"_core", "_report"},
    "_backend": {"_core", "_ort"},
    "_models": {"_core", "_measure", "_ort"},
    "_engines": {"_core", "_process", "_measure", "_ort", "_models"},
    "_jobs": {"_core", "_process", "_report", "_measure", "_models", "_engines"},
    "_funnel": {"_core", "_process", "_report", "_measure", "_sweep", "_ort", "_models"}
    | {"_engines", "_jobs"},
    "_tune": {"_core", "_process", "_report", "_measure", "_ort", "_models", "_engines", "_jobs"},
    "_generate": {"_core", "_process", "_report", "_measure", "_models", "_engines", "_jobs"},
    "_share": {"_core", "_report", "_sweep", "_funnel"},
    "_site": {"_core", "_process", "_report", "_share"},
}


def test_importing_and_measuring_load_no_framework_or_plotting():
    code = (
        "import sys, benchbook as bb; bb.compare({'a': int}, 0.01); bb.sweep; bb.machine();"
        "print(*{'torch', 'paddle', 'onnxruntime', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_every_public_name_resolves_and_is_documented():
    assert all(getattr(bb, name).__doc__ for name in bb.__all__)
    assert not hasattr(bb, "nothing")


def test_imports_point_one_way():
    for part, allowed in ALLOWED.items():
        for path in (Path(bb.__file__).parent / part).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("benchbook"):
                    assert node.module.split(".")[1] in allowed | {part}, path

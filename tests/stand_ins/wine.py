"""Run a real Windows Python under Wine, with this checkout on its path.

    python tests/stand_ins/wine.py FOLDER ARGUMENTS...

The first run installs it in the folder. It needs ``wine``, ``micromamba`` and ``uv``.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Microsoft's own C runtime comes with conda-forge's Python. Wine's lacks what NumPy needs.
NATIVE = "ucrtbase,msvcp140,msvcp140_1,msvcp140_atomic_wait,vcruntime140,vcruntime140_1"
DISABLED = "mscoree,mshtml,winedbg.exe=d"


def on_drive(path):
    return "Z:" + str(path).replace("/", "\\")


def install(folder, environment):
    python = folder / "python"
    if not python.exists():
        create = ["create", "-q", "-y", "--platform", "win-64", "-c", "conda-forge", "-p", python]
        subprocess.run(["micromamba", *create, "python=3.11"], check=True)
    wheels = ["-q", "--python-platform", "windows", "--python-version", "3.11", "--only-binary"]
    wheels += [":all:", "--target", python / "Lib/site-packages", "-c", "constraints.txt"]
    wheels += ["-r", "pyproject.toml", "--extra", "cpu", "hypothesis", "pytest", "pytest-timeout"]
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", *wheels], cwd=ROOT, check=True)
    if not (folder / "prefix").exists():
        builtin = environment | {"WINEDLLOVERRIDES": DISABLED}
        subprocess.run(["winecfg", "-v", "win10"], env=builtin, capture_output=True, check=True)
    return python / "python.exe"


def main(folder, arguments):
    environment = os.environ | {
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": f"{NATIVE}=n,b;{DISABLED}",
        "WINEPATH": ";".join(map(on_drive, [folder / "python", folder / "python/Library/bin"])),
        "PYTHONPATH": on_drive(ROOT / "src"),
    }
    command = ["wine", install(folder, environment), *arguments]
    # Python cannot start there unless all three of its streams are pipes.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment, bufsize=0, **pipes) as windows:
        while output := windows.stdout.read(4096):
            os.write(sys.stdout.fileno(), output)
    return windows.returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute(), sys.argv[2:]))

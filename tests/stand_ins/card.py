"""Lay out ONNX Runtime's real GPU wheel, with a stand-in for the card below it.

As a script it takes a folder, and prints the environment that uses them as JSON.
"""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

LIBRARIES = ("cublas.so.13", "cublasLt.so.13", "curand.so.10", "cudart.so.13", "cudnn.so.9")
NVIDIA_SMI = """#!/bin/sh
case $1 in
    -L) echo 'GPU 0: Stand-in (UUID: GPU-0)' ;;
    *) echo '0, GPU-0, Stand-in, 8.6, 580.1' ;;
esac
"""


def lay_out(folder: Path) -> dict[str, str]:
    """Install the wheel and build the card in the folder, and return the variables to use them."""
    wheel = folder / f"onnxruntime-gpu-{version('onnxruntime')}"
    card = folder / "card"
    if not wheel.exists():
        wanted = f"onnxruntime-gpu=={version('onnxruntime')}"
        install = ["install", "-q", "--no-deps", "--target", wheel, wanted]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    card.mkdir(exist_ok=True)
    (card / "nvidia-smi").write_text(NVIDIA_SMI)
    (card / "nvidia-smi").chmod(0o755)

    # Every other function that the provider names reports success.
    provider = (wheel / "onnxruntime/capi/libonnxruntime_providers_cuda.so").read_bytes()
    names = set(re.findall(rb"\0((?:__cuda|cu(?:da|blas|rand|dnn)?)[A-Z]\w+)(?=\0)", provider))
    stubs = (b"__attribute__((weak)) int %s() { return 0; }\n" % name for name in names)
    (card / "others.c").write_bytes(b"".join(stubs))
    driver = card / "libcuda.so.1"
    sources = [Path(__file__).with_suffix(".c"), card / "others.c"]
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", driver, *sources], check=True)
    for name in LIBRARIES:
        (card / f"lib{name}").unlink(missing_ok=True)
        (card / f"lib{name}").symlink_to(driver)
    path = f"{card}{os.pathsep}{os.environ['PATH']}"
    return {"PYTHONPATH": str(wheel), "LD_LIBRARY_PATH": str(card), "PATH": path}


if __name__ == "__main__":
    print(json.dumps(lay_out(Path(sys.argv[1]).absolute())))

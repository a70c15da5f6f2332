"""Keep a race in MKL, PyTorch's maths library, out of the calls whose outputs are checked."""

import sys


def detect_cpu_on_one_thread() -> None:
    """Have MKL choose its kernels now, if PyTorch is loaded.

    MKL 2024.2 detects the CPU in a process's first call of a function such as ``cos`` or ``exp``.
    If several threads make that call together, one of them can get a far less precise kernel
    (https://github.com/pytorch/pytorch/issues/188792). A call on a single value runs on one thread,
    and MKL keeps what it detects there for all of its later calls.
    """
    torch = sys.modules.get("torch")
    if torch:
        torch.ones(1, dtype=torch.float32, device="cpu").cos()

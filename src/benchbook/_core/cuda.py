"""Whether a library can use the NVIDIA card and, if it cannot, what would mend that."""

from __future__ import annotations

import re
import warnings
from typing import TYPE_CHECKING

from benchbook._core.errors import Unavailable, cuda_fix
from benchbook._core.machine import gpus

if TYPE_CHECKING:
    import torch


def torch_device(name: str) -> torch.device:
    """PyTorch's device of that name, once it has run a kernel and got the right answer.

    Otherwise it raises :class:`Unavailable`, with the cause and the fix. That covers a card or a
    driver that this PyTorch was not built for, where ``torch.cuda.is_available()`` can be true.
    """
    import torch

    device = torch.device(name)
    try:
        with warnings.catch_warnings(action="ignore"):  # The error says the same.
            ones = torch.ones(2, 2, device=device)
            if (answer := (ones @ ones).sum().item()) != 8:
                raise ValueError(f"a kernel gave {answer} in place of 8")
    except Exception as error:  # A build without the device raises AssertionError.
        cause = re.split(r"\n|\. ", str(error).strip())[0]
        cause = explain("PyTorch", cause) if device.type == "cuda" else cause
        raise Unavailable(f"PyTorch {torch.__version__} cannot use {name}: {cause}") from None
    return device


def explain(library: str, cause: str) -> str:
    """A library's complaint about CUDA, with the card that it is about and the fix."""
    if not (cards := gpus()):
        return f"{cause}; nvidia-smi lists no GPU, so check the driver and CUDA_VISIBLE_DEVICES"
    fix = cuda_fix(cause, library) or f"install a build of {library} for this card and driver"
    return f"{cause}, on {cards[0]}; {fix}"

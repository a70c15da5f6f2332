"""Check that a library can use the NVIDIA GPU and, if it cannot, say how to fix that."""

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
        _run_test_kernel(device)
    except Exception as error:  # A build without the device raises AssertionError.
        cause = _first_sentence(str(error))
        if device.type == "cuda":
            cause = explain("PyTorch", cause)
        raise Unavailable(f"PyTorch {torch.__version__} cannot use {name}: {cause}") from None
    return device


def explain(library: str, cause: str) -> str:
    """A library's error about CUDA, followed by the card that it is about and the fix."""
    cards = gpus()
    if not cards:
        return f"{cause}; nvidia-smi lists no GPU, so check the driver and CUDA_VISIBLE_DEVICES"
    fix = cuda_fix(cause, library) or f"install a build of {library} for this card and driver"
    return f"{cause}, on {cards[0]}; {fix}"


def _run_test_kernel(device: torch.device) -> None:
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The error says the same.
        ones = torch.ones(2, 2, device=device)
        total = (ones @ ones).sum().item()
    if total != 8:
        raise ValueError(f"a kernel gave {total} in place of 8")


def _first_sentence(text: str) -> str:
    return re.split(r"\n|\. ", text.strip())[0]

"""Checks that several engines make of the machine. Each raises ``Unavailable``, with the fix."""

import importlib
from typing import Any

from benchbook._core.errors import Unavailable, missing_extra
from benchbook._core.machine import cpu_features


def import_runtime(module: str) -> Any:
    """Import an optional runtime, without which its engines are unavailable."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise Unavailable(missing_extra(module)) from None


def require_bfloat16() -> None:
    if not any("bf16" in feature for feature in cpu_features()):
        raise Unavailable(
            "it needs a CPU with bfloat16 instructions (AVX-512 BF16, AMX or Arm's BF16), "
            "as emulating them is far slower than float32"
        )

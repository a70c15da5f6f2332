"""Which is faster on this machine, by how much, and is it still right?"""

import ast as _ast
import os as _os
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

# The public names. Each is imported on first use, by __getattr__ below, because every worker
# process pays for importing this package.
if _TYPE_CHECKING:
    from benchbook import page as page
    from benchbook._backend.operators import ort_operators as ort_operators
    from benchbook._core.cuda import torch_device as torch_device
    from benchbook._core.errors import BaselineError as BaselineError
    from benchbook._core.errors import ResultWarning as ResultWarning
    from benchbook._core.errors import Unavailable as Unavailable
    from benchbook._core.hub import hub_file as hub_file
    from benchbook._core.machine import machine as machine
    from benchbook._measure.compare import compare as compare
    from benchbook._measure.isolate import isolate as isolate
    from benchbook._measure.limits import limits as limits
    from benchbook._measure.runners import Isolated as Isolated
    from benchbook._measure.sweep.sweep import grid as grid
    from benchbook._measure.sweep.sweep import sweep as sweep
    from benchbook._measure.under_load import under_load as under_load
    from benchbook._models.engines.engine import Engine as Engine
    from benchbook._models.funnel.dashboard import dashboard as dashboard
    from benchbook._models.funnel.funnel import funnel as funnel
    from benchbook._models.generate.generate import generate as generate
    from benchbook._models.generate.result import Generation as Generation
    from benchbook._models.run.run import run as run
    from benchbook._models.tune.result import Tuning as Tuning
    from benchbook._models.tune.tune import tune as tune
    from benchbook._ort.binding import OrtBinding as OrtBinding
    from benchbook._ort.int8_probe import int8_overflows as int8_overflows
    from benchbook._ort.profile import qnn_profile as qnn_profile
    from benchbook._ort.session import ort_session as ort_session
    from benchbook._report.estimate import Estimate as Estimate
    from benchbook._report.latencies import Latencies as Latencies
    from benchbook._report.results import Comparison as Comparison
    from benchbook._report.results import Sweep as Sweep
    from benchbook._report.results import load as load

# ONNX Runtime starts its telemetry as it is imported, so this cannot wait for the first session.
_os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def _read_public_imports() -> dict[str, str]:
    """The module of each public name, read from the imports above so that there is one list."""
    with open(__file__, encoding="utf-8") as file:
        tree = _ast.parse(file.read())
    modules = {}
    for node in _ast.walk(tree):
        if isinstance(node, _ast.ImportFrom) and node.module and node.module.startswith(__name__):
            for alias in node.names:
                modules[alias.name] = node.module
    return modules


_MODULES = _read_public_imports()
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name == "page":
        return _import_module("benchbook.page")
    if name in _MODULES:
        return getattr(_import_module(_MODULES[name]), name)
    raise AttributeError(f"module 'benchbook' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)

"""Which is faster on this machine, by how much, and is it still right?"""

import os as _os
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

# The public names, for type checkers and editors.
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

# Each public name's module. It is imported on first use, since every worker imports this package.
_MODULES = {
    "BaselineError": "_core.errors",
    "Comparison": "_report.results",
    "Engine": "_models.engines.engine",
    "Estimate": "_report.estimate",
    "Generation": "_models.generate.result",
    "Isolated": "_measure.runners",
    "Latencies": "_report.latencies",
    "OrtBinding": "_ort.binding",
    "ResultWarning": "_core.errors",
    "Sweep": "_report.results",
    "Tuning": "_models.tune.result",
    "Unavailable": "_core.errors",
    "compare": "_measure.compare",
    "dashboard": "_models.funnel.dashboard",
    "funnel": "_models.funnel.funnel",
    "generate": "_models.generate.generate",
    "grid": "_measure.sweep.sweep",
    "hub_file": "_core.hub",
    "int8_overflows": "_ort.int8_probe",
    "isolate": "_measure.isolate",
    "limits": "_measure.limits",
    "load": "_report.results",
    "machine": "_core.machine",
    "ort_operators": "_backend.operators",
    "ort_session": "_ort.session",
    "qnn_profile": "_ort.profile",
    "run": "_models.run.run",
    "sweep": "_measure.sweep.sweep",
    "torch_device": "_core.cuda",
    "tune": "_models.tune.tune",
    "under_load": "_measure.under_load",
}
__all__ = sorted([*_MODULES, "page"])


def __getattr__(name: str) -> object:
    if name == "page":
        return _import_module("benchbook.page")
    if name in _MODULES:
        return getattr(_import_module(f"benchbook.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'benchbook' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)

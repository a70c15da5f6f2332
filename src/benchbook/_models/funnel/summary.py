"""Total a funnel report: the models that pass each stage, and each device's speed-up."""

import statistics
from typing import Any

from benchbook._core.errors import BadInput
from benchbook._models.funnel.reader import Report, present_device_name

_PREFERRED_BASELINES = ("x86", "arm", "cpu", "nvidia")


def choose_baseline(report: Report, wanted: str | None) -> str | None:
    """The device that the others are compared with: the user's, or else a CPU if there is one."""
    if wanted is None:
        return _default_baseline(report)
    devices = report.devices()
    name = present_device_name(wanted.strip().lower())
    if name not in devices:
        choice = f"choose from {', '.join(devices)}" if devices else "it has no latencies"
        raise BadInput(f"{report.name} has no figures for the device {wanted!r}; {choice}")
    return name


def summarize(report: Report, baseline: str | None) -> dict[str, Any]:
    """The figures that ``benchbook dashboard --json`` prints."""
    models_timed = {}
    for device in _timed_devices(report):
        latencies = report.latencies[device]["total"]
        models_timed[device] = len(latencies) - latencies.count(None)
    return {
        "models": report.row_count,
        "stages": {stage: column.count(True) for stage, column in report.stages.items()},
        "devices": models_timed,
        "speedup": _speedups_by_device(report, baseline) if baseline else {},
    }


def _default_baseline(report: Report) -> str | None:
    timed = _timed_devices(report)
    if len(timed) < 2 and report.ratios:  # Its own ratios are the only comparison that it has.
        return "nvidia"
    for device in _PREFERRED_BASELINES:
        if device in timed:
            return device
    return timed[0] if timed else None


def _timed_devices(report: Report) -> list[str]:
    return [device for device, kinds in report.latencies.items() if "total" in kinds]


def _speedups_by_device(report: Report, baseline: str) -> dict[str, dict[str, float]]:
    by_device = {}
    for device in report.devices():
        if device == baseline:
            continue
        speedups = _speedups(report, baseline, device)
        if speedups:
            by_device[device] = {
                "n": len(speedups),
                "min": min(speedups),
                "median": statistics.median(speedups),
                "max": max(speedups),
            }
    return by_device


def _speedups(report: Report, baseline: str, device: str) -> list[float]:
    """The speed-up of each model that has both latencies. The page's script does the same."""
    on_baseline = report.latencies.get(baseline, {}).get("total")
    on_device = report.latencies.get(device, {}).get("total")
    if on_baseline and on_device:
        pairs = zip(on_baseline, on_device, strict=True)
        return [before / after for before, after in pairs if before and after]

    groq_over_nvidia = [ratio for ratio in report.ratios.get("total", ()) if ratio]
    if (baseline, device) == ("nvidia", "groq"):
        return groq_over_nvidia
    if (baseline, device) == ("groq", "nvidia"):
        return [1 / ratio for ratio in groq_over_nvidia]
    return []

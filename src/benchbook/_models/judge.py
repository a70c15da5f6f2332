"""Judge a model's outputs, which are keyed by name and sample, against the reference."""

import math
from collections import Counter
from typing import Any

import numpy as np

from benchbook._core.check import check
from benchbook._core.errors import Failure
from benchbook._core.snapshot import Array, leaves

Outputs = dict[tuple[str, int], Any]

#: A whole network in float32 gathers more rounding than one operator does.
EXACT = 2e-3
#: The error that is allowed to each precision by default.
LOSS = {"fp16": 0.01, "bf16": 0.05, "int8": 0.1, "int4": 0.3}


def exact(got: Outputs, reference: Outputs, tolerance: float = EXACT) -> float:
    """The largest relative error of any value. Integers and strings must be equal."""
    errors = [0.0]
    for key, value in got.items():
        allowed = tolerance if all(map(_is_float, leaves(reference[key]))) else None
        errors.append(check(value, reference[key], allowed, _where(key, reference), gaps=False))
    return max(errors)


def lossy(got: Outputs, reference: Outputs, tolerance: float) -> float:
    """The worst output's error as a share of its norm or, for labels, the share that changed."""
    errors, changed, counts = [(0.0, "")], Counter[str](), Counter[str]()
    for key, value in got.items():
        where, ours, theirs = _where(key, reference), [*leaves(value)], [*leaves(reference[key])]
        if all(isinstance(leaf, Array) for leaf in theirs) or len(ours) != len(theirs):
            check(value, reference[key], math.inf, where, gaps=False)  # Structure, shapes and NaN.
        if all(_is_float(leaf) or _is_quantized(leaf) for leaf in theirs):
            errors.append((_distance(ours, theirs, where), f"{where} is off by {{}} of its norm"))
            continue
        for a, b in zip(ours, theirs, strict=True):
            differs = np.asarray(a.values != b.values if isinstance(b, Array) else a != b)
            changed[key[0]] += int(differs.sum())
            counts[key[0]] += differs.size
    for name, count in counts.items():
        errors.append(
            (changed[name] / max(count, 1), f"output {name!r} changed in {{}} of its values")
        )
    error, text = max(errors)
    if error > tolerance:
        before, _, after = text.rpartition("{}")
        message = f"{before}{error:.2g}{after}, above the tolerance {tolerance:g}"
        raise Failure("mismatch", message, known={"error": error})
    return error


def outline(values: dict[Any, Any]) -> dict[Any, list[object]]:
    """The shapes in some snapshots, and which hold floats. Precision does not count."""
    return {
        key: [(x.values.shape, _is_float(x)) if isinstance(x, Array) else None for x in leaves(v)]
        for key, v in values.items()
    }


def _distance(ours: list[Array], theirs: list[Array], where: str) -> float:
    a, b = (np.concatenate([[], *(x.values.ravel() for x in side)]) for side in (ours, theirs))
    # A mask's filling would swamp the norm, and half precision shortens it.
    kept = ~((b <= -1e9) & (a <= -1e4)) & ~(np.isinf(b) & (a == b))
    a, b = a[kept], b[kept]
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise Failure("mismatch", f"{where} differs from the reference by an infinity")
    return float(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1.0))


def _where(key: tuple[str, int], reference: Outputs) -> str:
    several = (key[0], 1) in reference
    return f"{f'in sample {key[1] + 1}, ' if several else ''}output {key[0]!r}"


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, Array) and leaf.values.dtype.kind in "fc"


def _is_quantized(leaf: Any) -> bool:
    return isinstance(leaf, Array) and leaf.dtype in ("int8", "uint8")

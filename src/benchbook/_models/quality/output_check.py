"""Judge a model's outputs, which are keyed by name and sample, against the reference."""

import math
from collections import Counter
from typing import Any

import numpy as np

from benchbook._core.errors import Failure
from benchbook._measure.check.snapshot import Array, leaves
from benchbook._measure.check.values import check, fill_size
from benchbook._models.quality.allowed import AllowedDifferences, Outputs

#: A whole network in float32 gathers more rounding than one operator does.
EXACT = 2e-3
#: Two kernels for one quantized file differ by whole steps.
COARSE = 0.02
#: The error that is allowed to each precision by default.
LOSS = {"fp16": 0.01, "bf16": 0.05, "int8": 0.1, "int4": 0.3}


def strictest(coarse: object, tolerance: float | None) -> tuple[float, bool]:
    """What an exact engine is allowed, and whether as a lossy one. The user can only loosen it."""
    return max(COARSE if coarse else EXACT, tolerance or 0), bool(coarse)


def check_outputs(
    got: Outputs, reference: Outputs, tolerance: float, loses: bool, leeway: AllowedDifferences
) -> float | None:
    """The error in what may not rightly differ, or None if that proves nothing."""
    got, reference, alone = leeway.align(got, reference, tolerance, reorder=loses)
    if alone > tolerance:
        message = (
            f"{alone:.0%} of the finds are not in both it and the reference, above the tolerance "
            f"{tolerance:g}; scores near a threshold can rightly do that, and --tolerance allows it"
        )
        raise Failure("mismatch", message, known={"error": alone})
    error = max(alone, (lossy if loses else exact)(got, reference, tolerance))
    return None if leeway.caveat and not error else error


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


def every_value(
    got: Outputs, reference: Outputs, tolerance: float, leeway: AllowedDifferences
) -> None:
    """Raise a mismatch for a few wrong values, which a large output's norm would hide."""
    got, reference, _ = leeway.align(got, reference, tolerance, reorder=True)
    for key, value in got.items():
        where, ours, theirs = _where(key, reference), [*leaves(value)], [*leaves(reference[key])]
        if not all(_is_float(leaf) or _is_quantized(leaf) for leaf in theirs):
            check(value, reference[key], None, where, gaps=False)
            continue
        for a, b in _parts(ours, theirs, where):
            typical = np.sqrt(np.mean(b**2)) or 1.0
            error = float((np.abs(a - b) / np.maximum(np.abs(b), typical)).max())
            if error > tolerance:
                message = f"a value of {where} is off by {error:.2g} of its size"
                raise Failure("mismatch", f"{message}, above the tolerance {tolerance:g}")


def outline(values: dict[Any, Any]) -> dict[Any, list[object]]:
    """The shapes in some snapshots, and which hold floats. Precision does not count."""
    return {
        key: [(x.values.shape, _is_float(x)) if isinstance(x, Array) else None for x in leaves(v)]
        for key, v in values.items()
    }


def _distance(ours: list[Array], theirs: list[Array], where: str) -> float:
    parts = _parts(ours, theirs, where)
    errors = (np.linalg.norm(a - b) / (np.linalg.norm(b) or 1.0) for a, b in parts)
    return float(max(errors, default=0.0))


def _parts(
    ours: list[Array], theirs: list[Array], where: str
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Both sides' values, with any filling apart, since its size would hide the others' error."""
    a, b = (np.concatenate([[], *(x.values.ravel() for x in side)]) for side in (ours, theirs))
    # Half precision shortens a mask's filling, which then works just as well.
    kept = ~((b <= -1e9) & (a <= -1e4)) & ~(np.isinf(b) & (a == b))
    a, b = a[kept], b[kept]
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise Failure("mismatch", f"{where} differs from the reference by an infinity")
    # A smaller filling shows itself as an extreme value that comes through any engine unchanged.
    extreme = (b == b.min(initial=0)) | (b == b.max(initial=0))
    filling = (np.abs(b) >= fill_size(b)) | (extreme & (a == b) & (np.abs(b) > 1))
    if filling.any() and b[~filling].any():
        return [(a[filling], b[filling]), (a[~filling], b[~filling])]
    return [(a, b)] if b.size else []


def _where(key: tuple[str, int], reference: Outputs) -> str:
    several = key[1] or (key[0], 1) in reference
    return f"{f'in sample {key[1] + 1}, ' if several else ''}output {key[0]!r}"


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, Array) and leaf.values.dtype.kind in "fc"


def _is_quantized(leaf: Any) -> bool:
    return isinstance(leaf, Array) and leaf.dtype in ("int8", "uint8")

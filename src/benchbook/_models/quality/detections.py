"""Pair an engine's detections with the reference's, whatever their order and number.

Each side is a list of arrays, such as boxes, scores and classes, with a row for each detection.
"""

import numpy as np

# Pairing takes a matrix of distances, which grows with the square of this.
_MOST_DETECTIONS = 5000


def can_pair(got: list[np.ndarray], expected: list[np.ndarray]) -> bool:
    """Whether each side lists one number of detections, and both describe them alike."""
    for side in (got, expected):
        lengths = {len(array) for array in side}
        if len(lengths) != 1 or max(lengths) > _MOST_DETECTIONS:
            return False
    pairs = zip(got, expected, strict=True)
    return all(array.shape[1:] == expected_array.shape[1:] for array, expected_array in pairs)


def paired_rows(
    got: list[np.ndarray], expected: list[np.ndarray], tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each side's rows that have a partner, in the reference's order.

    The closest pairs are made first. Floats may differ by the tolerance, and integers not at all.
    """
    partner_of: dict[int, int] = {}  # The engine's row for each of the reference's.
    if len(got[0]) and len(expected[0]):
        distances = _distances(got, expected)
        for row in np.argsort(distances.min(axis=1)):
            nearest = int(distances[row].argmin())
            if distances[row, nearest] <= min(tolerance, 1.0):
                partner_of[nearest] = int(row)
                distances[:, nearest] = np.inf

    expected_rows = sorted(partner_of)
    got_rows = [partner_of[row] for row in expected_rows]
    return np.array(got_rows, int), np.array(expected_rows, int)


def _distances(got: list[np.ndarray], expected: list[np.ndarray]) -> np.ndarray:
    """How far each of the engine's detections is from each of the reference's, at the worst."""
    distances = np.zeros((len(got[0]), len(expected[0])), np.float32)
    for got_array, expected_array in zip(got, expected, strict=True):
        expected_rows = _as_rows(expected_array)
        typical_size = np.linalg.norm(expected_rows) / np.sqrt(len(expected_rows)) or 1.0
        for row, detection in enumerate(_as_rows(got_array)):
            distance = np.linalg.norm(expected_rows - detection, axis=1)
            if expected_array.dtype.kind == "f":
                relative = distance / typical_size
            else:
                relative = np.where(distance != 0, np.inf, 0)
            distances[row] = np.maximum(distances[row], relative)
    return distances


def _as_rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), -1).astype(float)

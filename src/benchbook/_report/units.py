"""Write numbers and names as people read them."""

import math
from datetime import UTC, datetime


def number(value: float) -> str:
    """Three significant figures, or the whole number if that is longer."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    value = float(f"{value:.3g}") if abs(value) < 1000 else value
    if not 1e-3 <= abs(value) < 1e12:
        return f"{value:.1e}".replace("e-0", "e-")
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def quantity(value: float) -> str:
    """A count in full, and anything else to three figures."""
    return f"{int(value):,}" if abs(value) < 1e15 and value == int(value) else number(value)


def time_unit(seconds: float) -> tuple[float, str]:
    """The unit that suits a duration, and its length in seconds."""
    rounded = abs(float(f"{seconds:.3g}"))
    for size, name in ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if rounded >= size or rounded == 0:
            return size, name
    return 1e-9, "ns"


def duration(seconds: float) -> str:
    """A duration with its unit, such as ``3.20 µs``."""
    size, name = time_unit(seconds)
    return f"{number(seconds / size)} {name}"


def moment(iso: str) -> str:
    return f"{datetime.fromisoformat(iso).astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def memory(size: float) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 2**power:
            return f"{number(size / 2**power)} {unit}"
    return f"{quantity(size)} B"


def ratio(value: float) -> str:
    return f"{value:.2f}×" if 0.1 <= value < 10 else f"{number(value)}×"


def pace(speedup: float, low: float, high: float) -> str:
    """Few can read a small fraction of a speed, so that is written as a multiple of the time."""
    if speedup < 0.5:
        return f"taking {ratio(1 / speedup)} as long ({ratio(1 / high)} to {ratio(1 / low)})"
    return f"at {ratio(speedup)} the speed ({ratio(low)} to {ratio(high)})"


def rounded(value: float, digits: int = 3) -> float:
    """A time as a table shows it, so that what is worked out from it follows from the page."""
    return float(f"{value:.{digits}g}")


def percent(share: float) -> str:
    """Rounded down, so that a share short of a goal never reads as that goal."""
    places = 100 if share > 0.999 else 10
    return f"{math.floor(100 * places * share + 1e-9) / places:g}%"


def is_time(column: str) -> bool:
    return column.endswith("_s") and not column.endswith("_per_s")


def interval_columns(column: str) -> tuple[str, str]:
    """Where a column's interval is kept: ``x_low`` for ``x``, ``x_low_s`` for ``x_s``."""
    stem, unit = (column[:-2], "_s") if is_time(column) else (column, "")
    return f"{stem}_low{unit}", f"{stem}_high{unit}"


def heading(column: str) -> str:
    """A column's name, without the unit suffix that its cells spell out."""
    if column.endswith("_per_s"):
        return f"{column.removesuffix('_per_s').replace('_', ' ')} a second"
    special = {"speedup": "speed-up", "median_s": "time per call", "kl": "KL"}
    special |= {"first_token_speedup": "first token's speed-up"}
    words = column.removesuffix("_s").removesuffix("_bytes").replace("_", " ")
    return special.get(column) or words.replace("speedup", "speed-up")


def printable(text: str) -> str:
    """A user's text must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)

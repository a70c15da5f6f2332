"""Write numbers and names as people read them."""

import math
from datetime import UTC, datetime

_HEADINGS = {
    "median_s": "time per call",
    "kl": "KL",
    "placement": "ONNX nodes",
    "top_token_share": "top-1 agreement",
    "first_token_s": "time to first token",
    "first_token_speedup": "prefill speed-up",
    "gflop_per_s": "GFLOP/s",
    "gop_per_s": "GOP/s",
}


def number(value: float, more_digits: int = 0) -> str:
    """Three significant figures, or the whole number if that is longer."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    digits = 3 + more_digits
    if abs(value) < 1000:
        value = rounded(value, digits)
    if not 1e-3 <= abs(value) < 1e12:
        scientific = f"{value:.{digits - 2}e}"
        return scientific.replace("e-0", "e-")
    whole_digits = math.floor(math.log10(abs(value))) + 1
    decimals = max(0, digits - whole_digits)
    return f"{value:,.{decimals}f}"


def quantity(value: float, more_digits: int = 0) -> str:
    """A count in full, and anything else to three figures."""
    if abs(value) < 1e15 and value == int(value):
        return f"{int(value):,}"
    return number(value, more_digits)


def time_unit(seconds: float) -> tuple[float, str]:
    """The unit that suits a duration: its length in seconds, and its name."""
    as_written = abs(rounded(seconds))  # So 0.9996 ms is 1.00 ms, and not 1,000 µs.
    for size, name in ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if as_written >= size or as_written == 0:
            return size, name
    return 1e-9, "ns"


def duration(seconds: float, more_digits: int = 0) -> str:
    """A duration with its unit, such as ``3.20 µs``."""
    size, name = time_unit(seconds)
    return f"{number(seconds / size, more_digits)} {name}"


def moment(iso: str) -> str:
    """An ISO 8601 time, to the minute and in UTC."""
    return f"{datetime.fromisoformat(iso).astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def memory_unit(size: float) -> tuple[int, str]:
    """The unit that suits a number of bytes: its size in bytes, and its name."""
    for power, name in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 2**power:
            return 2**power, name
    return 1, "B"


def memory(size: float) -> str:
    """A number of bytes with its unit, such as ``1.50 MiB``."""
    unit_size, name = memory_unit(size)
    figure = quantity(size) if unit_size == 1 else number(size / unit_size)
    return f"{figure} {name}"


def ratio(value: float, more_digits: int = 0) -> str:
    """A factor, such as ``2.90×``."""
    if 0.1 <= value < 10:
        return f"{value:.{2 + more_digits}f}×"
    return f"{number(value, more_digits)}×"


def share(value: float, more_digits: int = 0) -> str:
    """A share as a percentage, to three figures."""
    return f"{number(100 * value, more_digits)}%"


def change(value: float, more_digits: int = 0) -> str:
    """The difference between two scores, with its sign, such as ``+0.0025``."""
    return f"{value:+z.{4 + more_digits}f}" if value else "0"


def write(column: str, value: float, more_digits: int = 0) -> str:
    """A number in the unit that its column's name implies."""
    if is_time(column):
        return duration(value, more_digits)
    if column.endswith("_bytes"):
        return memory(value)
    if column.endswith("share"):
        return share(value, more_digits)
    if column == "agreement":
        return percent(value)
    if column == "score_change":
        return change(value, more_digits)
    if column.endswith("speedup"):
        return ratio(value, more_digits)
    return quantity(value, more_digits)


def write_interval(column: str, value: float, low: float, high: float) -> tuple[str, str]:
    """A value and its interval, with a further digit or two if the ends would look the same."""
    if low == high:
        return write(column, value), ""
    more_digits = 0
    while more_digits < 2 and write(column, low, more_digits) == write(column, high, more_digits):
        more_digits += 1
    low_text = write(column, low, more_digits)
    high_text = write(column, high, more_digits)
    return write(column, value, more_digits), f"({low_text} to {high_text})"


def pace(speedup: float, low: float, high: float) -> str:
    """A speed-up as a phrase, such as ``at 2.00× the speed (1.90× to 2.10×)``.

    Few can read a small fraction of a speed, so that is written as a multiple of the time.
    """
    if speedup < 0.5:
        return f"taking {ratio(1 / speedup)} as long ({ratio(1 / high)} to {ratio(1 / low)})"
    return f"at {ratio(speedup)} the speed ({ratio(low)} to {ratio(high)})"


def rounded(value: float, digits: int = 3) -> float:
    """A value to so many significant figures."""
    return float(f"{value:.{digits}g}")


def percent(share: float) -> str:
    """A share as a percentage, rounded down so that one short of a goal never reads as the goal."""
    steps_per_percent = 100 if share > 0.999 else 10
    # The small addition keeps a float's error from taking an exact share a step down.
    steps = math.floor(100 * steps_per_percent * share + 1e-9)
    return f"{steps / steps_per_percent:g}%"


def is_time(column: str) -> bool:
    return column.endswith("_s") and not column.endswith("_per_s")


def interval_columns(column: str) -> tuple[str, str]:
    """Where a column's interval is kept: ``x_low`` for ``x``, ``x_low_s`` for ``x_s``."""
    unit = "_s" if is_time(column) else ""
    stem = column.removesuffix(unit)
    return f"{stem}_low{unit}", f"{stem}_high{unit}"


def heading(column: str) -> str:
    """A column's name, without the unit suffix that its cells spell out."""
    if column in _HEADINGS:
        return _HEADINGS[column]
    if column.endswith("_per_s"):
        return f"{column.removesuffix('_per_s').replace('_', ' ')} a second"
    words = column.removesuffix("_s").removesuffix("_bytes").replace("_", " ")
    return words.replace("speedup", "speed-up")


def printable(text: str) -> str:
    """The text with a space for each character that could steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)

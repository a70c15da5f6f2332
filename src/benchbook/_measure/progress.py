"""A progress bar, where someone is watching."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress(name: str, done: int, total: int) -> Iterator[Callable[[str | None], object]]:
    """Yields a function: give it text to say what is happening, or None when a point is done.

    It shows on a terminal or in a notebook. Anywhere else it would end up in a page or a log.
    """
    if done == total or not _watched():
        yield str
        return
    from tqdm import tqdm

    with tqdm(desc=name, initial=done, total=total, unit="point", leave=False) as bar:
        yield lambda text: bar.set_postfix_str(text) if text else bar.update()


def steps(name: str, first: str) -> Callable[[str], None]:
    """For minutes of work: gives a function that prints a step, and the time so far.

    The first step may end in a refusal, which in a log should stand alone.
    """
    start = time.monotonic()

    def tell(text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - start), 60)
        if not type(sys.stderr).__module__.startswith("sphinx_gallery"):  # Its page would keep it.
            print(f"{name} {minutes}:{seconds:02} {text}", file=sys.stderr, flush=True)

    if _watched():
        tell(first)
    return tell


def _watched() -> bool:
    terminal = getattr(sys.stderr, "isatty", bool)()
    return bool(terminal or type(sys.stderr).__module__.startswith("ipykernel"))

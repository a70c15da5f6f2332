"""A progress bar, where someone is watching."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress(name: str, done: int, total: int) -> Iterator[Callable[[str | None], object]]:
    """Yields a function: give it text to say what is happening, or None when a point is done.

    It shows on a terminal or in a notebook. Anywhere else it would end up in a page or a log.
    """
    terminal = getattr(sys.stderr, "isatty", bool)()
    if done == total or not (terminal or type(sys.stderr).__module__.startswith("ipykernel")):
        yield str
        return
    from tqdm import tqdm

    with tqdm(desc=name, initial=done, total=total, unit="point", leave=False) as bar:
        yield lambda text: bar.set_postfix_str(text) if text else bar.update()

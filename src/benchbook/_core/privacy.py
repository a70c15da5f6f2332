"""Keep the user's home folder, user name and host name out of what is written to be shared."""

import contextlib
import getpass
import os
import platform
import re
from collections.abc import Callable
from typing import Any

# From a root, a parent or a drive to the next space or quote. A hub's id is no such path.
_PATH = re.compile(r"""(?<![^\s"'(\[=>,])(?:/|~/|\.\.[\\/]|file:|[A-Za-z]:[\\/])[^\s"'<>]+""")
# These name nobody.
_COMMON_NAMES = {"root", "localhost"}


def redacted(text: str) -> str:
    """The text with ``~`` for the home folder, and no user or host name in any other path."""
    text = without_home(text, "~")
    private = {_user_name(), platform.node()} - _COMMON_NAMES
    names = [name for name in private if len(name) > 2 and name in text]
    if not names:
        return text
    # Temporary folders have names such as pytest-of-alice.
    name = re.compile(rf"(?<=[\\/_-])(?:{'|'.join(map(re.escape, names))})(?![^\W_])")
    return _PATH.sub(lambda path: name.sub("PRIVATE", path[0]), text)


def without_home(text: str, mark: str) -> str:
    """Put the mark in place of the home folder, wherever a path starts with that."""
    home = os.path.expanduser("~").rstrip("/\\")
    # On Windows, Python's messages and JSON double each backslash.
    for spelling in (home, home.replace("\\", "\\\\"), home.replace("\\", "/")):
        if len(spelling) > 2 and spelling in text:
            whole_folder = rf"(?<![\w.<~-]){re.escape(spelling)}(?![\w-]|\.\w)"
            text = re.sub(whole_folder, mark, text)
    return text


def with_texts_changed(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of nested lists and dicts, with the change made to every text and key."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [with_texts_changed(item, change) for item in value]
    if isinstance(value, dict):
        return dict(with_texts_changed([key, item], change) for key, item in value.items())
    return value


def _user_name() -> str:
    with contextlib.suppress(KeyError, OSError, ImportError):  # A container's user may have none.
        return getpass.getuser()
    return ""

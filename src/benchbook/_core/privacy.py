"""Keep the user's home folder, user name and host name out of what is written to be shared."""

import getpass
import os
import platform
import re
from collections.abc import Callable
from typing import Any

# A path within a text. A hub's id, such as alice/bert, does not match.
_PATH = re.compile(
    r"""
    (?<![^\s"'(\[=>,])                        # At the start, or after a space or an opening mark:
    (?:/|~/|\.\.[\\/]|file:|[A-Za-z]:[\\/])   # a root, a parent or a drive,
    [^\s"'<>]+                                # and all up to the next space or quote.
    """,
    re.VERBOSE,
)
# These name nobody.
_COMMON_NAMES = {"root", "localhost"}
# A shorter name or home folder would match by chance.
_MIN_LENGTH = 3


def redacted(text: str) -> str:
    """The text with ``~`` for the home folder, and no user or host name in any other path."""
    text = without_home(text, "~")
    private_names = {_user_name(), platform.node()} - _COMMON_NAMES
    names = [name for name in private_names if len(name) >= _MIN_LENGTH and name in text]
    if not names:
        return text

    any_name = "|".join(map(re.escape, names))
    # A name may follow a hyphen too, since temporary folders have names such as pytest-of-alice.
    whole_name = re.compile(rf"(?<=[\\/_-])(?:{any_name})(?![^\W_])")

    def hide_names(path: re.Match[str]) -> str:
        return whole_name.sub("PRIVATE", path.group())

    return _PATH.sub(hide_names, text)


def without_home(text: str, mark: str) -> str:
    """Put the mark in place of the home folder, wherever a path starts with that."""
    home = os.path.expanduser("~").rstrip("/\\")
    # On Windows, Python's messages and JSON double each backslash.
    with_doubled_backslashes = home.replace("\\", "\\\\")
    with_slashes = home.replace("\\", "/")
    for spelling in (home, with_doubled_backslashes, with_slashes):
        if len(spelling) >= _MIN_LENGTH and spelling in text:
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
        return {
            with_texts_changed(key, change): with_texts_changed(item, change)
            for key, item in value.items()
        }
    return value


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):  # A container's user may have no name.
        return ""

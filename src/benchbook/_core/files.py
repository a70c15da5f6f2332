"""Results on disk: versioned JSON, written atomically and validated when read."""

import contextlib
import dataclasses
import functools
import json
import math
import os
import types
import typing
import warnings
from collections.abc import Callable, Iterator
from dataclasses import MISSING
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from benchbook._core.errors import STATUSES, BadInput, NotWritten
from benchbook._core.privacy import redacted, with_texts_changed

FORMAT_VERSION = 1
MAX_BYTES = 2**30

_T = TypeVar("_T")
_fields = functools.cache(typing.get_type_hints)


class NewerFormat(BadInput):
    """The file is whole, but a later release wrote it."""


def write(
    path: str | os.PathLike[str], kind: str, record: object, hide: Callable[[str], str] = redacted
) -> None:
    """Replace ``path`` with the record, or leave it as it was. Each text goes through ``hide``."""
    document = {"format": f"benchbook.{kind}", "format_version": FORMAT_VERSION}
    document |= with_texts_changed(_encoded(record), hide)
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    replace(path, f"{text}\n".encode())


def replace(path: str | os.PathLike[str], content: bytes) -> None:
    """Give ``path`` the whole content, or leave it as it was."""
    if os.path.exists(path) and not os.path.isfile(path):  # A device, such as /dev/null.
        Path(path).write_bytes(content)
        return
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def sparing_results(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write ``path`` within this, and a failure is a warning that costs no measurement."""
    try:
        yield
    except OSError as error:
        warnings.warn(NotWritten(os.fspath(path), error.strerror or error), stacklevel=4)


def read(
    path: str | os.PathLike[str],
    kinds: dict[str, type[_T]],
    restore: Callable[[str], str] | None = None,
) -> _T:
    """Read a record of one of the given kinds, or say what is wrong with the file.

    Each text goes through ``restore``, which can undo what ``write`` hid.
    """
    if os.path.getsize(path) > MAX_BYTES:
        raise BadInput(f"{path} is larger than the 1 GiB limit for a results file")
    try:
        # Given bytes, json accepts a byte order mark and UTF-16, as editors save them.
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is damaged or is not JSON: {error}") from None
    names = {f"benchbook.{kind}": record for kind, record in kinds.items()}
    if not isinstance(document, dict) or str(document.get("format")) not in names:
        raise BadInput(f"{path} is not a benchbook result: 'format' must be {' or '.join(names)}")
    version = document.get("format_version")
    if type(version) is not int or version < 1:
        raise BadInput(f"{path} is damaged: its format_version is {version!r}")
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"{path} has format version {version}, newer than this benchbook's "
            f"{FORMAT_VERSION}; upgrade benchbook to read it"
        )
    try:
        if restore:
            document = with_texts_changed(document, restore)
        return typing.cast(_T, _decoded(document, names[document["format"]], ""))
    except (ValueError, OverflowError, RecursionError) as error:
        raise BadInput(f"{path} is damaged: {error}") from None


def _encoded(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": str(value)}
    if isinstance(value, list | tuple):
        return [_encoded(item) for item in value]
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _encoded(item) for key, item in value.items()}
    return value


def _decoded(value: Any, kind: Any, where: str) -> Any:
    """Build a value of the annotated type ``kind``, checking it on the way."""
    if kind is float and type(value) in (int, float) and 0 <= value < math.inf:
        return float(value)
    if kind in (str, int, bool) and type(value) is kind and (kind is str or abs(value) < 2**63):
        return value
    if kind is Any:
        if isinstance(value, dict) and list(value) == ["$float"]:
            return float(str(value["$float"]))
        if not isinstance(value, dict | list):
            return value
        kind = dict[str, Any] if isinstance(value, dict) else tuple[Any, ...]
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _decoded(value, arguments[0], where)
    if origin in (list, tuple) and isinstance(value, list):
        return origin(_decoded(v, arguments[0], f"{where}[{i}]") for i, v in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {key: _decoded(v, arguments[1], f"{where}.{key}") for key, v in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        prefix = f"{where}." if where else ""
        for field in dataclasses.fields(kind):  # One with a default may be newer than the file.
            if field.name not in value and field.default is field.default_factory is MISSING:
                raise ValueError(f"{prefix}{field.name} is missing")
        given = ((name, hint) for name, hint in _fields(kind).items() if name in value)
        record = kind(**{name: _decoded(value[name], hint, prefix + name) for name, hint in given})
        _validate(record, prefix)
        return record
    raise ValueError(f"{where} cannot be {json.dumps(value)[:40]}")


def _validate(record: object, prefix: str) -> None:
    if (status := getattr(record, "status", "ok")) not in STATUSES:
        raise ValueError(f"{prefix}status cannot be {status!r}")
    if (when := getattr(record, "measured_at", None)) is not None:
        datetime.fromisoformat(when).astimezone()
    if hasattr(record, "validate"):
        try:
            record.validate()
        except ValueError as error:
            raise ValueError(f"{prefix}{error}") from None

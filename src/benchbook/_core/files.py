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
from datetime import datetime
from pathlib import Path
from typing import Any, NewType, TypeVar

from benchbook._core.errors import STATUSES, BadInput, NotWritten
from benchbook._core.privacy import redacted, with_texts_changed

FORMAT_VERSION = 1
MAX_BYTES = 2**30

#: In a record, a float that may be below zero. Any other is a size or a time, and may not.
Signed = NewType("Signed", float)

_T = TypeVar("_T")
# JSON has no NaN or infinity, so those are written as {"$float": "nan"}.
_FLOAT_KEY = "$float"
_type_hints = functools.cache(typing.get_type_hints)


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
def warn_if_not_written(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn a failure to write ``path`` into a warning, so that it costs no measurement."""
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
    document = _read_json(path)
    record_type = _record_type(path, document, kinds)
    _check_version(path, document.get("format_version"))
    try:
        if restore:
            document = with_texts_changed(document, restore)
        return typing.cast(_T, _decoded_record(document, record_type, where=""))
    except (ValueError, OverflowError, RecursionError) as error:
        raise BadInput(f"{path} is damaged: {error}") from None


def _read_json(path: str | os.PathLike[str]) -> Any:
    if os.path.getsize(path) > MAX_BYTES:
        raise BadInput(f"{path} is larger than the 1 GiB limit for a results file")
    try:
        # Given bytes, json accepts a byte order mark and UTF-16, as editors save them.
        return json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is damaged or is not JSON: {error}") from None


def _record_type(
    path: str | os.PathLike[str], document: Any, kinds: dict[str, type[_T]]
) -> type[_T]:
    """The dataclass that the document's ``format`` names."""
    by_format = {f"benchbook.{kind}": record_type for kind, record_type in kinds.items()}
    if not isinstance(document, dict) or str(document.get("format")) not in by_format:
        formats = " or ".join(by_format)
        raise BadInput(f"{path} is not a benchbook result: 'format' must be {formats}")
    return by_format[document["format"]]


def _check_version(path: str | os.PathLike[str], version: object) -> None:
    if type(version) is not int or version < 1:
        raise BadInput(f"{path} is damaged: its format_version is {version!r}")
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"{path} has format version {version}, newer than this benchbook's "
            f"{FORMAT_VERSION}; upgrade benchbook to read it"
        )


def _encoded(value: Any) -> Any:
    """The value as the lists, dicts and scalars of strict JSON."""
    if isinstance(value, float):
        return value if math.isfinite(value) else {_FLOAT_KEY: str(value)}
    if isinstance(value, list | tuple):
        return [_encoded(item) for item in value]
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _encoded(item) for key, item in value.items()}
    return value


def _decoded(value: Any, annotation: Any, where: str) -> Any:
    """Build a value of the annotated type, checking it on the way.

    ``where`` is the value's place in the file, such as ``candidates[0].name``.
    """
    if _is_valid_scalar(value, annotation):
        return annotation(value)
    if annotation is Any:
        return _decoded_untyped(value, where)
    container = typing.get_origin(annotation)
    inner_types = typing.get_args(annotation)
    if container is types.UnionType:  # A record's only unions are ``X | None``.
        return None if value is None else _decoded(value, inner_types[0], where)
    if container in (list, tuple) and isinstance(value, list):
        return container(
            _decoded(item, inner_types[0], f"{where}[{index}]") for index, item in enumerate(value)
        )
    if container is dict and isinstance(value, dict):
        _, item_type = inner_types
        return {key: _decoded(item, item_type, f"{where}.{key}") for key, item in value.items()}
    if dataclasses.is_dataclass(annotation) and isinstance(value, dict):
        return _decoded_record(value, annotation, where)
    raise ValueError(f"{where} cannot be {json.dumps(value)[:40]}")


def _is_valid_scalar(value: Any, annotation: Any) -> bool:
    """Whether the value fits the annotation. A float must be finite and not negative."""
    if annotation is float:
        return type(value) in (int, float) and 0 <= value < math.inf
    if annotation is Signed:
        return type(value) in (int, float) and math.isfinite(value)
    if annotation is int:
        return type(value) is int and abs(value) < 2**63
    return annotation in (str, bool) and type(value) is annotation


def _decoded_untyped(value: Any, where: str) -> Any:
    """A value that may be of any type, such as a sweep's parameter. A list becomes a tuple."""
    if isinstance(value, list):
        return _decoded(value, tuple[Any, ...], where)
    if not isinstance(value, dict):
        return value
    if list(value) == [_FLOAT_KEY]:
        return float(str(value[_FLOAT_KEY]))
    return _decoded(value, dict[str, Any], where)


def _decoded_record(values: dict[str, Any], record_type: Any, where: str) -> Any:
    prefix = f"{where}." if where else ""
    for field in dataclasses.fields(record_type):
        # A field with a default may be newer than the file.
        if field.name not in values and not _has_default(field):
            raise ValueError(f"{prefix}{field.name} is missing")
    arguments = {}
    for name, annotation in _type_hints(record_type).items():
        if name in values:
            arguments[name] = _decoded(values[name], annotation, prefix + name)
    record = record_type(**arguments)
    _validate(record, prefix)
    return record


def _has_default(field: dataclasses.Field[Any]) -> bool:
    missing = dataclasses.MISSING
    return field.default is not missing or field.default_factory is not missing


def _validate(record: object, prefix: str) -> None:
    """Check a record's status and date, if it has those, and call its own ``validate``."""
    status = getattr(record, "status", "ok")
    if status not in STATUSES:
        raise ValueError(f"{prefix}status cannot be {status!r}")
    measured_at = getattr(record, "measured_at", None)
    if measured_at is not None:
        datetime.fromisoformat(measured_at).astimezone()  # It raises if a page could not show it.
    if hasattr(record, "validate"):
        try:
            record.validate()
        except ValueError as error:
            raise ValueError(f"{prefix}{error}") from None

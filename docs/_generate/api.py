"""The text of ``docs/api.md``, from the signatures and docstrings of the public names."""

import inspect
import re
import textwrap
from functools import cached_property
from typing import Any

import benchbook as bb

_OPENING = """\
# API

This page lists the public names, as they are after `import benchbook as bb` and
`from benchbook import page`. The [commands](commands.md), the [`ort` backend](backend.md) and the
Sphinx extension `benchbook.sphinxext` are public too. Any name that starts with an underscore is
private. [Writing a study](writing-a-study.md) shows them in use.
"""
SECTIONS = {
    "Measuring": "compare Isolated isolate under_load sweep grid",
    "The machine and the hub": "machine limits torch_device hub_file",
    "Models": "run tune generate Engine funnel dashboard",
    "Results": "Comparison Sweep Latencies Estimate Tuning Generation load",
    "Errors": "Unavailable BaselineError ResultWarning",
    "ONNX Runtime": "ort_session OrtBinding int8_overflows qnn_profile ort_operators",
}
# Users make instances of these classes themselves. The others are returned or raised.
_CONSTRUCTED = ("Isolated", "Engine", "OrtBinding")
_PARAMETER = re.compile(r"^:param (\w+): ", re.MULTILINE)
_ROLE = re.compile(r":\w+:`([^`]+)`")


def page() -> str:
    parts = [_OPENING]
    listed = {"page"}
    for title, names in SECTIONS.items():
        parts.append(f"## {title}\n")
        parts += [_entry(f"bb.{name}", getattr(bb, name)) for name in names.split()]
        listed.update(names.split())
    if listed != set(bb.__all__):
        raise ValueError(f"add these names to a section: {set(bb.__all__) - listed}")

    parts.append(f"## Showing results\n\n{_as_markdown(bb.page)}\n")
    parts += [_entry(f"page.{name}", getattr(bb.page, name)) for name in bb.page.__all__]
    return "\n".join(parts)


def _entry(name: str, value: Any) -> str:
    text = f"### `{name}`\n\n"
    if not inspect.isclass(value) or value.__name__ in _CONSTRUCTED:
        call = textwrap.fill(name + _signature(value), 88, subsequent_indent="    ")
        text += f"```text\n{call}\n```\n\n"
    text += f"{_as_markdown(value)}\n"
    members = _members(value) if inspect.isclass(value) else []
    if members:
        text += "\n" + "\n".join(members) + "\n"
    return text


def _members(owner: type) -> list[str]:
    """An item of a list for each public method and property that benchbook defines."""
    items = []
    for name, member in inspect.getmembers(owner):
        is_public = not name.startswith("_") or name == "__call__"
        if is_public and isinstance(member, property | cached_property):
            usage = name
        elif is_public and inspect.isfunction(member):
            usage = name + _signature(member)
        else:
            continue
        description = " ".join(_as_markdown(member).split())
        item = f"- `{usage.replace(' ', chr(0))}`: {description}"  # Code must stay on one line.
        items.append(_wrapped(item, indent="  ").replace(chr(0), " "))
    return items


def _signature(function: Any) -> str:
    """The parameters and their defaults, without annotations, ``self`` and private ones."""
    parameters = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name != "self" and not name.startswith("_"):
            parameters.append(parameter.replace(annotation=inspect.Parameter.empty))
    text = str(inspect.Signature(parameters))
    return re.sub(r"<function .*?>", "...", text)  # Its address would differ in every run.


def _as_markdown(documented: Any) -> str:
    """A docstring's paragraphs, and then its parameters as a list."""
    text = _ROLE.sub(r"`\1`", inspect.getdoc(documented) or "").replace("``", "`")
    prose, *names_and_meanings = _PARAMETER.split(text)
    blocks = [_wrapped(paragraph) for paragraph in prose.strip().split("\n\n")]
    names, meanings = names_and_meanings[::2], names_and_meanings[1::2]
    items = [f"- `{name}`: {meaning}" for name, meaning in zip(names, meanings, strict=True)]
    if items:
        blocks.append("\n".join(_wrapped(item, indent="  ") for item in items))
    return "\n\n".join(blocks)


def _wrapped(text: str, indent: str = "") -> str:
    line = " ".join(text.split())
    return textwrap.fill(
        line, 100, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )

"""Give models short names that tell them apart."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchbook._core.privacy import redacted
from benchbook._models.loaders.source import Source

#: Names of files that say nothing of the model.
GENERIC_FILE_NAMES = ("model", "inference")


def short_names(sources: Sequence[Source], suffixes: bool = False) -> dict[Source, str]:
    """A name for each model, with as many of its folders as it takes to tell it from the others.

    With ``suffixes``, a file's name keeps its suffix.
    """
    parts = {source: _name_parts(source, suffixes) for source in sources}
    depths = {}
    for source in sources:
        last_part = parts[source][-1]
        stem = Path(last_part).stem if suffixes else last_part
        depths[source] = 2 if stem in GENERIC_FILE_NAMES else 1

    while True:
        names = {source: "/".join(parts[source][-depth:]) for source, depth in depths.items()}
        counts = Counter(names.values())
        to_lengthen = [
            source
            for source, name in names.items()
            if counts[name] > 1 and depths[source] < len(parts[source])
        ]
        if not to_lengthen:
            return names
        for source in to_lengthen:
            depths[source] += 1


def _name_parts(source: Source, keeps_suffix: bool) -> list[str]:
    """The parts of a model's longest name: its folders, its file and its function."""
    path = Path(redacted(source.location))
    is_file = source.kind not in ("hub", "folder")
    if is_file and not keeps_suffix:
        path = path.with_suffix("")
    parts = list(path.parts)
    if source.function:
        parts.append(source.function)
    return parts

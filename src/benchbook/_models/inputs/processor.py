"""The user's texts or images, and what turns them into a model's inputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput
from benchbook._models.inputs.arrays import fitted_to
from benchbook._models.loaders.checkpoint import beside
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.loaders.source import Source
from benchbook._models.signature import ModelInput

#: One sample: a text, a pair of texts, or an image's path.
Item = tuple[str, ...]


@dataclass(frozen=True)
class Samples:
    """``kind`` is text, image or arrays. Each item has its place among the user's."""

    kind: str
    items: list[Item]
    places: list[str]
    notes: list[str] = field(default_factory=list)

    @property
    def count(self) -> int:
        return len(self.items)

    def only(self, numbers: Sequence[int]) -> "Samples":
        return Samples(
            self.kind, [self.items[n] for n in numbers], [self.places[n] for n in numbers]
        )


class Processor(ABC):
    """Prepares samples as the model's own library does.

    ``part`` names the part of ``predict.py`` that must do the same, given the ``settings`` and
    the ``packages``.
    """

    part: str
    packages = ""

    def __init__(self, source: Source, opened: LoadedModel) -> None:
        self.source, self.opened = source, opened
        self.needed = [each for each in opened.inputs if not each.optional]
        self.settings: dict[str, Any] = {}

    @abstractmethod
    def arrays(self, item: Item) -> ModelInput:
        """All that the library makes of a sample, which may be more than the model takes."""

    def inputs_for(self, item: Item) -> ModelInput:
        arrays = self.arrays(item)
        if lacking := [each.name for each in self.needed if each.name not in arrays]:
            raise BadInput(
                f"{self.source.given} also takes {lacking[0]}, which one sample does not give; "
                "give its inputs as an .npz file"
            )
        return fitted_to(arrays, self.opened.inputs)

    def answer(self, item: Item) -> dict[str, Any]:
        """The model's outputs, as its own library gives them from the raw sample."""
        return self.opened.run(self.inputs_for(item))

    def edge_cases(self, items: Sequence[Item], folder: Path) -> dict[str, Item]:
        """Samples unlike the user's, made from those, by what is special about each.

        The largest comes first.
        """
        return {}

    def notes(self, items: Sequence[Item]) -> list[str]:
        return []

    def save(self, folder: Path) -> None:  # noqa: B027
        """Write the files that ``predict.py`` needs."""

    def settings_folder(self, files: Sequence[str], what: str) -> str:
        """The folder that holds one of these files, which are those of ``what``."""
        folder = self.opened.settings_folder or beside(self.source.location, "").location
        if not any(Path(folder, name).is_file() for name in files):
            raise self.lacking(what, files[0])
        return folder

    def lacking(self, what: str, file: str) -> BadInput:
        return BadInput(
            f"{self.source.given} has no {what}; put its {file} beside it, or give its inputs as "
            "an .npz file"
        )

    def unloadable(self, what: str, error: Exception) -> BadInput:
        cause = " ".join(str(error).split())[:600]
        return BadInput(f"cannot load the {what} of {self.source.given}: {cause}")


class StringProcessor(Processor):
    """For a model whose one input takes the texts as they are."""

    part = "strings"

    def arrays(self, item: Item) -> ModelInput:
        (each,) = self.needed
        return {each.name: np.array(" ".join(item), ndmin=len(each.dims or (1,)))}

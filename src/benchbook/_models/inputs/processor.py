"""The user's texts or images, and the base class of what turns them into a model's inputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput
from benchbook._models.inputs.fitting import fitted_to
from benchbook._models.loaders.checkpoint import checkpoint_beside
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.loaders.source import Source
from benchbook._models.signature import ModelInput

#: One sample: a text, a pair of texts, or an image's path.
Item = tuple[str, ...]

_MAX_CAUSE_CHARACTERS = 600


@dataclass(frozen=True)
class Samples:
    """The user's samples, as they were read."""

    #: "text", "image" or "arrays".
    kind: str
    items: list[Item]
    #: Where the user can find each item, such as "row 3" or an image's name.
    places: list[str]
    #: How they were read, where a user could have expected otherwise.
    notes: list[str] = field(default_factory=list)
    #: Each item's true label as its file has it, if the user has named any.
    labels: list[Any] | None = None

    @property
    def count(self) -> int:
        return len(self.items)

    def only(self, numbers: Sequence[int]) -> "Samples":
        """The samples with these numbers, without the notes."""
        items = [self.items[number] for number in numbers]
        places = [self.places[number] for number in numbers]
        labels = self.labels and [self.labels[number] for number in numbers]
        return Samples(self.kind, items, places, labels=labels)


class Processor(ABC):
    """Prepares samples as the model's own library does, and tells ``predict.py`` how to."""

    #: The branch of the template of ``predict.py`` that prepares samples in the same way.
    part: str
    #: The packages that this branch needs, with spaces between them.
    packages = ""

    def __init__(self, source: Source, model: LoadedModel) -> None:
        self._source = source
        self._model = model
        self._required = [spec for spec in model.inputs if not spec.optional]
        #: The constants that this branch needs, by name.
        self.settings: dict[str, Any] = {}

    @abstractmethod
    def arrays(self, item: Item) -> ModelInput:
        """All that the library makes of a sample, which may be more than the model takes."""

    def inputs_for(self, item: Item) -> ModelInput:
        """The model's inputs for a sample, in the model's types."""
        arrays = self.arrays(item)
        missing = [spec.name for spec in self._required if spec.name not in arrays]
        if missing:
            raise BadInput(
                f"{self._source.given} also takes {missing[0]}, which one sample does not give; "
                "give its inputs as an .npz file"
            )
        return fitted_to(arrays, self._model.inputs)

    def answer(self, item: Item) -> dict[str, Any]:
        """The model's outputs, as its own library gives them from the raw sample."""
        return self._model.run(self.inputs_for(item))

    def edge_cases(self, items: Sequence[Item], folder: Path) -> dict[str, Item]:
        """Unusual samples that are made from the user's, by their descriptions.

        The largest comes first. Any files that they need go into ``folder``.
        """
        return {}

    def pad_values(self, model_input: ModelInput) -> dict[str, int]:
        """The value that pads each of these inputs in a batch, if they can be padded."""
        return {}

    def notes(self, items: Sequence[Item]) -> list[str]:
        """What the user should know about how these samples are prepared."""
        return []

    def save(self, folder: Path) -> None:  # noqa: B027
        """Write the files that ``predict.py`` needs."""

    def _find_settings(self, component: str, file_names: Sequence[str]) -> str:
        """The folder of a component such as the tokenizer, which must hold one of these files."""
        folder = (
            self._model.settings_folder or checkpoint_beside(self._source.location, "").location
        )
        if not any(Path(folder, name).is_file() for name in file_names):
            raise self._missing_error(component, file_names[0])
        return folder

    def _missing_error(self, component: str, file_name: str) -> BadInput:
        return BadInput(
            f"{self._source.given} has no {component}; put its {file_name} beside it, or give its "
            "inputs as an .npz file"
        )

    def _loading_error(self, component: str, error: Exception) -> BadInput:
        return BadInput(f"cannot load the {component} of {self._source.given}: {_cause(error)}")

    def _rejection_error(self, component: str, sample: str, error: Exception) -> BadInput:
        return BadInput(
            f"the {component} of {self._source.given} rejects {sample} ({_cause(error)}); "
            "leave that sample out, or give the model's inputs as an .npz file"
        )


class StringProcessor(Processor):
    """The processor of a model whose one input takes the texts as they are."""

    part = "strings"

    def arrays(self, item: Item) -> ModelInput:
        (spec,) = self._required
        rank = len(spec.dims) if spec.dims else 1
        return {spec.name: np.array(" ".join(item), ndmin=rank)}


def _cause(error: Exception) -> str:
    """A library's message on one line."""
    return " ".join(str(error).split())[:_MAX_CAUSE_CHARACTERS]

"""The right outputs of a model, which every engine is checked against."""

from dataclasses import dataclass, field

from benchbook._models.inputs.processor import Samples
from benchbook._models.loaders.purpose import Purpose
from benchbook._models.quality.allowed import AllowedDifferences, Outputs


@dataclass(frozen=True)
class Reference:
    """What a model's own framework gives for some samples, and how to read that."""

    samples: Samples
    outputs: Outputs
    #: Where an engine's outputs may rightly differ from these.
    allowed: AllowedDifferences = field(default_factory=AllowedDifferences)
    #: Whose outputs they are, to follow "checked against": ``eager PyTorch's``.
    whose: str = ""
    #: What the model's checkpoint says that the outputs are for.
    purpose: Purpose = field(default_factory=Purpose)
    #: By output, the axes that the model declares to be of any size.
    free_axes: dict[str, list[int]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The outputs' names, in the model's order."""
        return list(dict.fromkeys(name for name, _ in self.outputs))

    @property
    def count(self) -> int:
        """The number of samples."""
        return self.samples.count

"""What a command asks of a model's inputs."""

from dataclasses import dataclass, field
from typing import NamedTuple

from benchbook._models.inputs.processor import Samples
from benchbook._models.signature import Sizes


class SharedInput(NamedTuple):
    """The input that was generated for one model, so that others can be timed on it too."""

    file: str
    note: str


@dataclass(frozen=True)
class InputOptions:
    """Where a model's inputs are to come from."""

    #: The sizes of generated inputs.
    sizes: Sizes = field(default_factory=Sizes)
    #: Pass over the sizes that this model does not have, since it is one of many.
    ignore_unknown_sizes: bool = False
    #: Use this in place of generating an input, if the model takes it.
    shared: SharedInput | None = None
    #: The user's file or folder, and the texts or images in it. A worker reads arrays itself.
    path: str | None = None
    samples: Samples | None = None
    #: The name of the samples' true labels, and the task that the user says they are for.
    labels: str | None = None
    task: str | None = None
    #: What the user of this command can do, if the model fails on generated inputs.
    remedy: str = "Set sizes with --dim or --shape, or give real values with --inputs"
    #: Set every second sample aside, to calibrate int8.
    calibrate: bool = False
    #: Make the samples distinct single rows, and save their tokenizer or image processor.
    for_shipping: bool = False
    #: Make the samples single rows, and find out how they can share a batch.
    for_batches: bool = False

"""What is asked of a model's worker, and what it finds out."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchbook._models.cache import Cache
from benchbook._models.forms import Form
from benchbook._models.inputs import Feed, Sizes
from benchbook._models.leeway import Leeway, Outputs
from benchbook._models.processor import Samples
from benchbook._models.purpose import Purpose
from benchbook._models.source import Source


class EdgeCases(NamedTuple):
    """Samples unlike the user's, with what the model's own library gives for each."""

    samples: Samples
    reference: Outputs
    leeway: Leeway


class Processing(NamedTuple):
    """How ``predict.py`` makes a feed, and what it needs and must pass for that."""

    part: str
    settings: dict[str, Any]
    packages: str
    #: Holds the files of the tokenizer or the image processor.
    folder: Path
    edge_cases: EdgeCases


@dataclass(frozen=True)
class Facts:
    """What is known of a model that runs."""

    own: Form
    names: list[str]
    reference: Outputs
    whose: str
    inputs: str
    #: Each feed's shapes by name, and the file that the values came from.
    shapes: list[dict[str, object]]
    origin: str
    parameters: int
    task: str | None
    precision: str | None
    #: The names, among the sizes that were asked for, that this model has.
    sized: list[str]
    leeway: Leeway
    purpose: Purpose
    #: What each feed was made from, and where the user would look for it.
    samples: Samples
    #: The seconds that the reference takes for a feed.
    call_s: float
    processing: Processing | None
    #: Feeds of further sizes, which an export must take.
    others: list[Feed]
    #: By output, the axes that the model declares to be of any size.
    free_axes: dict[str, list[int]]
    #: Whether the rows of a batch are samples that can run one at a time.
    independent_rows: bool
    #: A hash of the model's content and of the feeds, if all of the model can be seen.
    digest: str | None


@dataclass(frozen=True)
class Request:
    source: Source
    sizes: Sizes
    inputs: str | None = None
    calibrate: bool = False
    #: Whether to pass over sizes that this model does not have, as one of many may.
    only_known_sizes: bool = False
    cache: Cache | None = None
    #: Another model, whose generated feed this one takes if it can.
    leader: Facts | None = None
    #: The texts or images, if ``inputs`` holds those.
    samples: Samples | None = None
    #: It is to be shipped: its feeds are distinct single rows, and its processor is saved.
    shipped: bool = False

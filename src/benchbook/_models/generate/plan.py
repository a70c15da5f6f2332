"""What every engine reads, and whether they all fit in memory."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchbook._core import sheets
from benchbook._core.errors import BadInput
from benchbook._models.engines.decoding import Decoding
from benchbook._models.inputs.arrays import holds_arrays
from benchbook._models.inputs.samples import TABLES, read_samples
from benchbook._report import units

MAX_SCORED, MAX_TOKENS = 1024, 2**17
# Far more than the scored tokens take, and little enough to tokenize at once.
_MAX_CHARACTERS = 2**20
# A worker's libraries and working memory.
_WORKER_BYTES = 2**29


@dataclass(frozen=True)
class Passage:
    """A prompt, and the tokens that then go through the cache one by one."""

    prompt: list[int]
    steps: list[int]

    @property
    def room(self) -> int:
        return len(self.prompt) + len(self.steps)


@dataclass(frozen=True)
class Plan:
    #: The text that quality is judged on, and the token that follows each of its positions.
    scored: Passage
    following: list[int]
    #: One for each length of prompt. All have as many steps.
    timed: list[Passage]
    #: What each engine continues in its own words.
    opening: list[int]
    parameters: int
    #: The keys and values that are cached halfway through each timed passage, and at the most.
    cached: list[int]
    most_cached: int
    notes: Sequence[str]
    #: The model's sliding window, if a passage is longer.
    window: int | None = None


def read_text(
    inputs: str | os.PathLike[str] | None,
    column: str | Sequence[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> str:
    """A plain file's whole text, or a table's texts with a blank line between them."""
    path = Path(__file__).with_name("prose.txt") if inputs is None else Path(inputs)
    if not path.exists():
        raise BadInput(f"cannot read {path}: there is no such file")
    if column or sheet or path.suffix.lower() in TABLES or path.is_dir() or holds_arrays(path):
        samples = read_samples(inputs, column, encoding, sheet)
        if samples is None or samples.kind != "text":
            raise BadInput(f"{path} holds no text; generate takes a text file, a table or JSON")
        text = "\n\n".join(part for item in samples.items for part in item)
    else:
        text = sheets.decoded(path, sheets.content_of(path), encoding)
    text = re.sub(r"\r\n?", "\n", text[:_MAX_CHARACTERS]).strip()
    if not text:
        raise BadInput(f"{path} holds no text")
    return text


def require_memory(plan: Plan, engines: Mapping[str, Decoding], free: int, given: str) -> None:
    """The engines take turns, so all of them are in memory at once."""

    def needed(decodings: Iterable[Decoding]) -> float:
        decodings = list(decodings)
        held = sum(
            _WORKER_BYTES + d.on_cpu * (plan.parameters * d.weight_width + plan.most_cached * 4)
            for d in decodings
        )
        # Before that come the float32 reference, and a builder that holds two copies.
        copies = 1 + any(d.format != "pytorch" for d in decodings)
        return _WORKER_BYTES + max(held, 4 * (copies * plan.parameters + plan.most_cached))

    if (total := needed(engines.values())) <= free:
        return
    fitting: dict[str, Decoding] = {}
    for name, decoding in engines.items():
        if needed([*fitting.values(), decoding]) <= free:
            fitting[name] = decoding
    fix = "every engine is checked against float32, so take a smaller model or a larger machine"
    if fitting:
        fix = f"--engines {','.join(fitting)} would fit"
    raise BadInput(
        f"{given} cannot fit in memory: its {units.number(plan.parameters / 1e9)} billion "
        f"parameters need about {units.memory(total)} on these engines, and {units.memory(free)} "
        f"is free; {fix}"
    )

"""In a worker: settle a model's feeds, and compute the reference outputs."""

import hashlib
import math
import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchbook._core.errors import BadInput, require_extra
from benchbook._core.snapshot import Array, leaves, snapshot
from benchbook._models import feed_file
from benchbook._models.facts import EdgeCases, Processing, Request
from benchbook._models.feeds import (
    Given,
    by_row,
    read_feeds,
    read_value,
    refitted,
    split,
)
from benchbook._models.image_processor import ImageProcessor, takes_pictures
from benchbook._models.inputs import Feed, describe, guesses, named_sizes
from benchbook._models.leeway import Leeway, keyed
from benchbook._models.opened import Opened
from benchbook._models.probes import probe
from benchbook._models.processor import Item, Processor, Samples, StringProcessor
from benchbook._models.text_processor import STOCK_TEXT, TextProcessor
from benchbook._ort.providers import one_line

# Several copies are held while they are checked.
_MAX_BYTES = 2**31


class Settled:
    """The user's samples, or else another model's feed, or else a guess that the model accepts."""

    def __init__(self, request: Request, opened: Opened, folder: Path) -> None:
        self._request, self._opened, self._folder = request, opened, folder
        self.notes, self.whose = list(opened.notes), opened.whose
        known = request.sizes.known_to(opened.inputs)
        self.sizes = known if request.only_known_sizes else request.sizes
        self.origin, self.call_s = request.inputs or str(folder / "feeds"), math.inf
        self.samples, self.calibration, self.others = _numbered(1), list[Feed](), list[Feed]()
        self.processing: Processing | None = None
        if request.inputs:
            found = self._read(request.inputs, request.samples)
        else:
            found = (request.shipped and self._stock()) or self._follow() or self._guess()
        self._given, self.outputs = found
        self.feeds = [each.feed for each in self._given]

    def _follow(self) -> tuple[list[Given], list[dict[str, Any]]] | None:
        if leader := self._request.leader:
            with suppress(BadInput):
                feed = refitted(next(feed_file.read(leader.own.feeds))[1], self._opened.inputs)
                sized = self.sizes.hold_in(feed, self._opened.inputs)
                if sized and not isinstance(found := self._try(feed), str):
                    self.origin = leader.origin
                    self.notes += [text for text in leader.own.notes if text.startswith("Inputs:")]
                    return [Given(feed, [])], [found]
        return None

    def _read(
        self, location: str, samples: Samples | None
    ) -> tuple[list[Given], list[dict[str, Any]]]:
        request, inputs = self._request, self._opened.inputs
        processor = samples and self._processor(samples.kind)
        if samples and processor:
            given = [Given(processor.feed(item), []) for item in samples.items]
        else:
            given = read_feeds(location, inputs)
            given = by_row(given, inputs) if request.shipped else given
        samples, kept = samples or _numbered(len(given)), list(range(len(given)))
        if request.shipped:
            firsts = {hashlib.sha256(pickle.dumps(given[n].feed)).digest(): n for n in kept[::-1]}
            if repeats := len(kept) - len(firsts):
                self.notes.append(f"Samples that repeat an earlier one are left out: {repeats}.")
            kept = sorted(firsts.values())
            given = [given[n] for n in kept]
        if request.shipped and processor:
            self.processing = self._for_shipping(processor, samples)
        if request.calibrate:
            given, self.calibration = split(given, inputs)
            kept = kept[::2]
        fed = [sum(getattr(v, "nbytes", 8) for v in each.feed.values()) or 1 for each in given]
        largest, outputs = fed.index(max(fed)), dict[int, dict[str, Any]]()
        for number in dict.fromkeys([largest, *range(len(given))]):
            if processor:
                found = self._outputs(partial(processor.answer, samples.items[kept[number]]))
            else:
                found = self._try(given[number].feed)
            if isinstance(found, str):
                place = samples.places[kept[number]]
                raise BadInput(f"the model fails on {place} of {location}: {found}")
            outputs[number] = found
            if number == largest:
                _require_room(location, fed, found)
        if len(given) == 1 and request.inputs:
            self.notes.append(f"Errors and times are on your sample: {describe(given[0].feed)}.")
        self.samples = samples.only(kept)
        if processor:
            self.notes += [*samples.notes, *processor.notes(self.samples.items)]
        return given, [outputs[number] for number in range(len(given))]

    def _processor(self, kind: str) -> Processor:
        source, opened = self._request.source, self._opened
        needed = [each for each in opened.inputs if not each.optional]
        names = [each.name for each in needed]
        if kind == "text" and [getattr(each.dtype, "kind", "") for each in needed] == ["O"]:
            return StringProcessor(source, opened)
        if kind == "text" and "input_ids" in names:
            require_extra("transformers")
            return TextProcessor(source, opened)
        if kind == "image" and any(map(takes_pictures, needed)):
            require_extra("transformers")
            return ImageProcessor(source, opened)
        raise BadInput(
            f"{source.given} takes {', '.join(names)}, which are not made from {kind}s; "
            "give its inputs as an .npz file"
        )

    def _for_shipping(self, processor: Processor, samples: Samples) -> Processing:
        """Save the processor, and find the right answers for the edge cases that have one.

        The longest case must be the model's first call. Some models change for good on a short
        text, as BigBird turns its sparse attention off.
        """
        saved = self._folder / "processor"
        processor.save(saved)
        cases, feeds, outputs = list[tuple[str, Item]](), list[Feed](), list[dict[str, Any]]()
        for name, item in processor.edge_cases(samples.items, self._folder).items():
            with suppress(BadInput):  # The model may take pictures of one size only.
                found = self._outputs(partial(processor.answer, item))
                if not isinstance(found, str):
                    # The shortest goes first, as the probes run the first feed again.
                    feeds.insert(0, processor.feed(item))
                    outputs.insert(0, found)
                    cases.insert(0, (name, item))
        self.call_s = math.inf  # That is the time of the user's samples.
        # The export must take texts of any length, and pictures of any shape. It traces its
        # largest feed, which must not be far longer than the user's own.
        if isinstance(processor, TextProcessor):
            self.others = [processor.feed((text,)) for text in ("a b", STOCK_TEXT)]
        else:
            self.others = feeds
        edge_cases = EdgeCases(
            Samples(samples.kind, [item for _, item in cases], [name for name, _ in cases]),
            keyed(outputs),
            probe(self._opened, feeds, outputs) if feeds else Leeway(),
        )
        return Processing(processor.part, processor.settings, processor.packages, saved, edge_cases)

    def _stock(self) -> tuple[list[Given], list[dict[str, Any]]] | None:
        """With no samples, what is shipped must still take texts or images if it can."""
        noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
        Image.fromarray(noise).save(picture := self._folder / "noise.png")
        stock = {"text": [" ".join([STOCK_TEXT] * n) for n in (1, 2, 4)], "image": [str(picture)]}
        for kind, each in stock.items():
            items: list[tuple[str, ...]] = [(item,) for item in each]
            with suppress(BadInput):
                found = self._read(
                    "benchbook", Samples(kind, items, [f"a stock {kind}"] * len(items))
                )
                self.notes.append(
                    f"It was checked on stock {kind}s only; --inputs takes real ones."
                )
                return found
        self.processing, self.others = None, []
        return None

    def _guess(self) -> tuple[list[Given], list[dict[str, Any]]]:
        request, inputs, failures = self._request, self._opened.inputs, []
        for feed in guesses(inputs, self.sizes, self._opened.usual):
            if not isinstance(found := self._try(feed), str):
                break
            failures.append(f"the guessed inputs ({describe(feed)}): {found}")
        else:
            raise BadInput(
                f"{request.source.given} fails on {failures[0].rstrip('.')}. "
                "Set sizes with --dim or --shape, or give real values with --inputs"
            )
        named = named_sizes(feed, inputs)
        free = f" ({', '.join(f'{dim}={size}' for dim, size in named.items())})" if named else ""
        examples = any(each.example is not None for each in inputs)
        origin = "the function's example" if examples else "generated"
        self.notes.append(
            f"Inputs: {describe(feed)}{free}. Errors were measured on {origin} inputs only; "
            "--inputs takes real ones."
        )
        return [Given(feed, [])], [found]

    def _try(self, feed: Feed) -> dict[str, Any] | str:
        return self._outputs(partial(self._opened.run, feed))

    def _outputs(self, run: Callable[[], dict[str, Any]]) -> dict[str, Any] | str:
        """A snapshot of what the model gives, or why there is none."""
        try:
            start = time.perf_counter()
            outputs = run()
            self.call_s = min(self.call_s, time.perf_counter() - start)
        except BadInput:
            raise
        except Exception as error:
            return one_line(error) or type(error).__name__
        floats = (x for x in outputs.values() if isinstance(x, np.ndarray) and x.dtype.kind == "f")
        if any(np.isnan(x).any() for x in floats):
            return "an output has NaN, so it cannot be checked"
        return dict(snapshot(outputs))

    def take_expected(self) -> None:
        """Outputs that come with the feeds take the place of the computed ones."""
        for each, outputs in zip(self._given, self.outputs, strict=True):
            if len(each.expected) > len(outputs):
                raise BadInput(f"{each.expected[-1]}: the model has only {len(outputs)} outputs")
            for name, path in zip(list(outputs), each.expected, strict=False):
                text = isinstance(next(leaves(outputs[name]), None), str)
                _, value = read_value(path, isinstance(outputs[name], list) and not text)
                outputs[name] = snapshot(value)
                self.whose = "the expected ones that came with the samples"


def _numbered(count: int) -> Samples:
    return Samples("arrays", [()] * count, [f"sample {n + 1}" for n in range(count)])


def _require_room(location: str, fed: Sequence[int], largest: dict[str, Any]) -> None:
    """The other samples' outputs are taken to be as much smaller as their inputs are."""
    out = sum(leaf.values.nbytes for leaf in leaves(largest) if isinstance(leaf, Array))
    if fed[1:] and (size := out * sum(fed) / max(fed)) > _MAX_BYTES:
        raise BadInput(
            f"the outputs for {location} would take {size / 2**30:.1f} GiB, past the limit of 2; "
            f"keep about {max(int(0.9 * len(fed) * _MAX_BYTES / size), 1):,} of its samples"
        )

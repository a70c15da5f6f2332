"""In a worker: make feeds of texts or images, with the model's own tokenizer or processor."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput, require_extra
from benchbook._models.checkpoint import Checkpoint
from benchbook._models.inputs import Feed, Input
from benchbook._models.opened import Opened
from benchbook._models.source import Source

_TOKENS = ("input_ids", "attention_mask", "token_type_ids")
_FILES = {
    "text": ("tokenizer", "tokenizer.json", "tokenizer_config.json", "vocab.txt"),
    "image": ("image processor", "preprocessor_config.json", "processor_config.json"),
}


@dataclass(frozen=True)
class Samples:
    """Each is a text, a pair of texts or an image's path, with its place among the user's."""

    kind: str
    items: list[tuple[str, ...]]
    places: list[str]
    notes: list[str] = field(default_factory=list)

    def only(self, numbers: Sequence[int]) -> "Samples":
        return Samples(
            self.kind, [self.items[n] for n in numbers], [self.places[n] for n in numbers]
        )


class Processor:
    """``how`` names its part of ``predict.py``, which does the same with these ``settings``."""

    def __init__(self, kind: str, source: Source, opened: Opened) -> None:
        self._given, self._inputs = source.given, {each.name: each for each in opened.inputs}
        self._needed = [each for each in opened.inputs if not each.optional]
        self.settings: dict[str, Any] = {}
        self._cut, self._tool = 0, None
        if kind == "text" and [getattr(each.dtype, "kind", "") for each in self._needed] == ["O"]:
            self.how = "strings"
            return
        names = [each.name for each in self._needed]
        takes = "input_ids" in names if kind == "text" else any(map(_is_picture, self._needed))
        if not takes:
            raise BadInput(
                f"{source.given} takes {', '.join(names)}, which are not made from {kind}s; "
                "give its inputs as an .npz file"
            )
        require_extra("transformers")
        self._tool = _load(kind, source)
        self.how = kind
        if kind == "text":
            self._limit(opened)

    def feed(self, item: Sequence[str]) -> Feed:
        if self.how == "strings":
            (each,) = self._needed
            return {each.name: np.array(" ".join(item), ndmin=len(each.dims or (1,)))}
        made = self._tokens(item) if self.how != "image" else self._pixels(item[0])
        if lacking := [each.name for each in self._needed if each.name not in made]:
            raise BadInput(
                f"{self._given} also takes {lacking[0]}, which one {self.how} does not give; "
                "give its inputs as an .npz file"
            )
        return {name: values for name, values in made.items() if name in self._inputs}

    def notes(self) -> list[str]:
        limit = self.settings.get("MAX_TOKENS")
        return (
            [f"Texts that reach the limit of {limit} tokens are cut there: {self._cut}."]
            if self._cut
            else []
        )

    def save(self, folder: Path) -> None:
        if self._tool is not None:
            self._tool.save_pretrained(folder)

    def _limit(self, opened: Opened) -> None:
        tokenizer: Any = self._tool
        fixed = (self._inputs["input_ids"].dims or (None,))[-1]
        limits = [tokenizer.model_max_length, opened.purpose.longest or 10**9]
        longest = fixed if isinstance(fixed, int) else min(limits)
        tokenizer.model_max_length = longest = int(longest) if longest < 10**9 else 512
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        self.settings = {"MAX_TOKENS": longest, "PAD": isinstance(fixed, int)}
        if self.settings["PAD"] or not hasattr(tokenizer, "backend_tokenizer"):
            self.how = "text by transformers"
        else:
            self.settings = {"MAX_TOKENS": longest, "CUT_FROM": tokenizer.truncation_side}

    def _tokens(self, item: Sequence[str]) -> Feed:
        tokenizer: Any = self._tool
        needed = {each.name for each in self._needed}
        asked = {f"return_{name}": True for name in _TOKENS[1:] if name in needed}
        padding = self.settings.get("PAD") and "max_length"
        found = tokenizer(*item, truncation=True, padding=padding or False, **asked)
        made = {name: np.array([found[name]], np.int64) for name in _TOKENS if name in found}
        self._cut += (
            made.get("attention_mask", made["input_ids"] >= 0).sum() >= self.settings["MAX_TOKENS"]
        )
        if "position_ids" in needed:
            made["position_ids"] = np.arange(made["input_ids"].size)[None]
        return made

    def _pixels(self, path: str) -> Feed:
        from PIL import Image, ImageOps

        try:
            with Image.open(path) as file:
                image = ImageOps.exif_transpose(file)
                if image.mode.startswith("I"):  # Converting would clip 16 bits to 8.
                    image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                picture = next(filter(_is_picture, self._needed))
                image = image.convert("L" if (picture.dims or ())[1] == 1 else "RGB")
        except Exception as error:
            raise BadInput(
                f"{path} cannot be read as an image ({error}); remove or convert it"
            ) from None
        self.settings = {"MODE": image.mode, "PIXELS": picture.name}
        processor: Any = self._tool
        made = dict(processor(image, return_tensors="np"))
        return made | {picture.name: made["pixel_values"]}


def _is_picture(each: Input) -> bool:
    return len(each.dims or ()) == 4


def _load(kind: str, source: Source) -> Any:
    import transformers

    what, *files = _FILES[kind]
    location, options = source.location, dict[str, Any](trust_remote_code=False)
    if source.kind in ("hub", "folder"):
        options["subfolder"] = Checkpoint(location, source.given).subfolder
    else:  # A repository keeps its exports one folder below.
        near = Path(location).parents[: 1 + (Path(location).parent.name == "onnx")]
        location = next((str(p) for p in near if any((p / name).is_file() for name in files)), "")
    lacking = BadInput(
        f"{source.given} has no {what} to prepare {kind}s with; put its {files[0]} beside it, "
        "or give its inputs as an .npz file"
    )
    if not location or (
        source.kind == "folder"
        and kind == "image"
        and not any(Path(location, name).is_file() for name in files)
    ):
        raise lacking
    try:
        if kind == "image":
            return transformers.AutoImageProcessor.from_pretrained(
                location, backend="pil", **options
            )
        tokenizer = transformers.AutoTokenizer.from_pretrained(location, **options)
    except Exception as error:
        cause = " ".join(str(error).split())[:600]
        raise BadInput(f"cannot load the {what} of {source.given}: {cause}") from None
    if not knows_words(tokenizer):
        raise lacking
    return tokenizer


def knows_words(tokenizer: Any) -> bool:
    """With no files, transformers makes up one that knows none."""
    return len(tokenizer) > len(tokenizer.all_special_ids) + 2

"""In a worker: prepare images with the model's own processor, and make edge cases of them."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchbook._core.errors import BadInput
from benchbook._models.inputs.pictures import open_picture
from benchbook._models.inputs.processor import Item, Processor
from benchbook._models.loaders.checkpoint import IMAGE_PROCESSOR_FILES
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.loaders.source import Source
from benchbook._models.signature import InputSpec, ModelInput

_SHAPES = {"a wide picture": (480, 200), "a tall picture": (200, 480)}


def takes_pictures(each: InputSpec) -> bool:
    return len(each.dims or ()) == 4


class ImageProcessor(Processor):
    part = "image"

    def __init__(self, source: Source, opened: LoadedModel) -> None:
        super().__init__(source, opened)
        self._processor = self._load()
        pixels = next(filter(takes_pictures, self.needed))
        further = _further_packages(self._processor)
        self.packages = " ".join(["pillow", "transformers", *further])
        self.settings = {
            "MODE": "L" if (pixels.dims or ())[1] == 1 else "RGB",
            "PIXELS": pixels.name,
            "TENSORS": "pt" if further else "np",
        }

    def arrays(self, item: Item) -> ModelInput:
        (path,) = item
        try:
            picture = open_picture(path, self.settings["MODE"])
        except Exception as error:  # Each of Pillow's formats has errors of its own.
            raise BadInput(f"{path} cannot be read as an image: {error}") from None
        made = self._processor(picture, return_tensors=self.settings["TENSORS"])
        names = {each.name for each in self.opened.inputs}
        arrays = {name: np.asarray(values) for name, values in made.items() if name in names}
        return arrays | {self.settings["PIXELS"]: np.asarray(made["pixel_values"])}

    def edge_cases(self, items: Sequence[Item], folder: Path) -> dict[str, Item]:
        first = open_picture(items[0][0], "RGB")
        pictures = {name: first.resize(size) for name, size in _SHAPES.items()}
        pictures["a grey picture"] = first.convert("L")
        cases: dict[str, Item] = {}
        for name, picture in pictures.items():
            path = folder / f"{name}.png"
            picture.save(path)
            cases[name] = (str(path),)
        return cases

    def save(self, folder: Path) -> None:
        self._processor.save_pretrained(folder)
        if _is_timms(self._processor):  # It saves nothing, since it reads the model's config.
            folder.mkdir(exist_ok=True)
            shutil.copyfile(Path(self._folder, "config.json"), folder / "config.json")

    def _load(self) -> Any:
        import transformers

        files = [*IMAGE_PROCESSOR_FILES]
        if self.opened.settings_folder:  # A timm model has its processor's settings in its config.
            files.append("config.json")
        self._folder = self.settings_folder(files, "image processor")
        try:
            return transformers.AutoImageProcessor.from_pretrained(
                self._folder, backend="pil", trust_remote_code=False
            )
        except Exception as error:
            raise self.unloadable("image processor", error) from None


def _further_packages(processor: Any) -> list[str]:
    """What a processor needs besides Pillow. transformers marks that on its class."""
    if _is_timms(processor):
        return ["torch", "torchvision", "timm"]
    if getattr(processor, "backend", "pil") != "pil":
        return ["torch", "torchvision"]
    return ["torch"] if "torch" in getattr(processor, "__backends", ()) else []


def _is_timms(processor: Any) -> bool:
    return type(processor).__name__ == "TimmWrapperImageProcessor"

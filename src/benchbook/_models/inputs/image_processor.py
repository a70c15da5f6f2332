"""In a worker: prepare images with the model's own processor, and make edge cases of them."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchbook._core.errors import BadInput
from benchbook._models.inputs.pictures import open_picture
from benchbook._models.inputs.processor import Item, Processor
from benchbook._models.loaders.checkpoint import IMAGE_PROCESSOR_FILES
from benchbook._models.loaders.loaded import LoadedModel
from benchbook._models.loaders.source import Source
from benchbook._models.signature import InputSpec, ModelInput


def takes_pictures(spec: InputSpec) -> bool:
    return spec.dims is not None and len(spec.dims) == 4


class ImageProcessor(Processor):
    """Prepares images with the image processor of transformers that came with the model."""

    part = "image"

    def __init__(self, source: Source, model: LoadedModel) -> None:
        super().__init__(source, model)
        file_names = list(IMAGE_PROCESSOR_FILES)
        if model.settings_folder:  # A timm model has its processor's settings in its config.
            file_names.append("config.json")
        self._folder = self._find_settings("image processor", file_names)
        self._processor = self._load()

        pixels = next(spec for spec in self._required if takes_pictures(spec))
        assert pixels.dims is not None
        channels = pixels.dims[1]
        torch_packages = _torch_packages(self._processor)
        self.packages = " ".join(["pillow", "transformers", *torch_packages])
        self.settings = {
            "MODE": "L" if channels == 1 else "RGB",
            "PIXELS": pixels.name,
            "TENSORS": "pt" if torch_packages else "np",
        }

    def arrays(self, item: Item) -> ModelInput:
        (path,) = item
        picture = _open(path, self.settings["MODE"])
        try:
            processed = self._processor(picture, return_tensors=self.settings["TENSORS"])
        except Exception as error:  # Each kind of processor has errors of its own.
            raise self._rejection_error("image processor", path, error) from None

        input_names = {spec.name for spec in self._model.inputs}
        arrays = {name: np.asarray(processed[name]) for name in processed if name in input_names}
        if "pixel_values" in processed:  # An ONNX file may have another name for them.
            arrays[self.settings["PIXELS"]] = np.asarray(processed["pixel_values"])
        return arrays

    def edge_cases(self, items: Sequence[Item], folder: Path) -> dict[str, Item]:
        (first_path,) = items[0]
        original = _open(first_path, "RGB")
        pictures = {
            "a wide picture": original.resize((480, 200)),
            "a tall picture": original.resize((200, 480)),
            "a grey picture": original.convert("L"),
        }
        cases: dict[str, Item] = {}
        for description, picture in pictures.items():
            path = folder / f"{description}.png"
            picture.save(path)
            cases[description] = (str(path),)
        return cases

    def save(self, folder: Path) -> None:
        self._processor.save_pretrained(folder)
        if _wraps_timm(self._processor):  # It saves nothing, since it reads the model's config.
            folder.mkdir(exist_ok=True)
            shutil.copyfile(Path(self._folder, "config.json"), folder / "config.json")

    def _load(self) -> Any:
        import transformers

        try:
            return transformers.AutoImageProcessor.from_pretrained(
                self._folder, backend="pil", trust_remote_code=False
            )
        except Exception as error:  # Each kind of processor has errors of its own.
            raise self._loading_error("image processor", error) from None


def _open(path: str, mode: str) -> Image.Image:
    try:
        return open_picture(path, mode)
    except Exception as error:  # Each of Pillow's formats has errors of its own.
        raise BadInput(f"{path} cannot be read as an image: {error}") from None


def _torch_packages(processor: Any) -> list[str]:
    """The packages that a processor needs besides Pillow. transformers marks them on its class."""
    if _wraps_timm(processor):
        return ["torch", "torchvision", "timm"]
    if getattr(processor, "backend", "pil") != "pil":
        return ["torch", "torchvision"]
    if "torch" in getattr(processor, "__backends", ()):
        return ["torch"]
    return []


def _wraps_timm(processor: Any) -> bool:
    return type(processor).__name__ == "TimmWrapperImageProcessor"

"""Find the user's images, and check that each can be opened."""

import itertools
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from benchbook._core.errors import BadInput
from benchbook._models.inputs.processor import Item, Samples

MAX_IMAGES = 2000
IMAGE_SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".heic",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}


def find_images(location: Path) -> Samples:
    """The images at any depth below a folder, or else the one image that is named."""
    if location.is_dir():
        folder = location
        paths = sorted(itertools.islice(_walk_images(folder), MAX_IMAGES + 1))
    else:
        folder = location.parent
        paths = [location]
    if len(paths) > MAX_IMAGES:
        raise BadInput(f"{folder} holds more than the limit of {MAX_IMAGES:,} images; keep a part")
    if not paths:
        raise BadInput(f"{folder} holds no samples: no image, .npz or .npy file, and no input_0.pb")
    for path in paths:
        _require_image(path)

    items: list[Item] = [(str(path.absolute()),) for path in paths]
    places = [str(path.relative_to(folder)) for path in paths]
    return Samples("image", items, places)


def _walk_images(top: Path) -> Iterator[Path]:
    for folder, subfolders, file_names in os.walk(top):
        subfolders[:] = [name for name in subfolders if not _is_hidden(name)]
        for name in file_names:
            path = Path(folder, name)
            if path.suffix.lower() in IMAGE_SUFFIXES and not _is_hidden(name):
                yield path


def _is_hidden(name: str) -> bool:
    # A zip archive from macOS has this folder, with a file of metadata named like each image.
    return name.startswith(".") or name == "__MACOSX"


def _require_image(path: Path) -> None:
    """Read only the header, so that a bad file is found before a model is loaded."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            Image.open(path).close()
    except Exception as error:  # Each of Pillow's formats has errors of its own.
        cause, _, _quoted_path = str(error).partition(" '")
        raise BadInput(
            f"{path} cannot be read as an image ({cause}); remove or convert it"
        ) from None

"""Open an image file. ``predict.py`` gets a copy of this function, so it stands alone."""

from pathlib import Path

from PIL import Image, ImageOps


def open_picture(path: str | Path, mode: str) -> Image.Image:
    """The picture, upright and in this 8-bit mode. It is refused if that loses its content."""
    with Image.open(path) as file:
        # Pillow reads 16-bit colour as 8-bit, by its high byte. Only the tiles say so.
        is_deep_colour = any(f";16{byte_order}" in str(file.tile) for byte_order in "BLN")
        is_deep_grey = file.mode.startswith(("I", "F"))
        if is_deep_colour or is_deep_grey:
            raise ValueError(
                "it has more than 8 bits a channel, and does not say which value is white; "
                "convert it to 8 bits"
            )
        upright = ImageOps.exif_transpose(file)
    picture = upright.convert(mode)
    if upright.has_transparency_data:
        opacity = upright.convert("RGBA").getchannel("A")
        has_one_colour = picture.getcolors(maxcolors=1) is not None
        has_one_opacity = opacity.getcolors(maxcolors=1) is not None
        if has_one_colour and not has_one_opacity:
            raise ValueError(
                "it is drawn only in its transparency, which the model does not see; "
                "put it on a background"
            )
    return picture

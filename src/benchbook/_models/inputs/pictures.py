"""Open an image file. ``predict.py`` gets a copy of this function, so it stands alone."""

from pathlib import Path

from PIL import Image, ImageOps


def open_picture(path: str | Path, mode: str) -> Image.Image:
    """The picture, upright and in 8 bits. One that this would turn black is refused."""
    with Image.open(path) as file:
        # Pillow reads 16-bit colour as 8-bit, by its high byte. Only the tiles say so.
        deep_colour = any(f";16{order}" in str(file.tile) for order in "BLN")
        if deep_colour or file.mode.startswith(("I", "F")):
            raise ValueError(
                "it has more than 8 bits a channel, and does not say which value is white; "
                "convert it to 8 bits"
            )
        upright = ImageOps.exif_transpose(file)
    picture = upright.convert(mode)
    if upright.has_transparency_data:
        one_colour = picture.getcolors(1) is not None
        one_opacity = upright.convert("RGBA").getchannel("A").getcolors(1) is not None
        if one_colour and not one_opacity:
            raise ValueError(
                "it is drawn only in its transparency, which the model does not see; "
                "put it on a background"
            )
    return picture

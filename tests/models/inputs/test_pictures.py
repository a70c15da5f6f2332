import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from benchbook._models.inputs.pictures import open_picture

RAMP = np.linspace(0, 1, 64).reshape(8, 8)


def colour_png_of_16_bits(path):
    """Write the file by hand, since Pillow cannot."""

    def chunk(kind, body):
        checksum = zlib.crc32(kind + body)
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum)

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in RAMP * 1023)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)))


def test_a_picture_whose_white_is_unknown_is_refused(tmp_path):
    Image.fromarray((RAMP * 1023).astype(np.uint16)).save(tmp_path / "grey.png")
    Image.fromarray(RAMP.astype("f")).save(tmp_path / "float.tif")
    colour_png_of_16_bits(tmp_path / "colour.png")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="more than 8 bits"):
            open_picture(path, "RGB")


def test_a_drawing_that_is_only_transparency_is_refused_and_a_cut_out_is_not(tmp_path):
    pixels = np.zeros((8, 8, 4), np.uint8)
    pixels[..., 3] = RAMP * 255
    path = tmp_path / "a.png"
    Image.fromarray(pixels).save(path)
    with pytest.raises(ValueError, match="put it on a background"):
        open_picture(path, "RGB")
    pixels[..., 0] = RAMP * 255
    Image.fromarray(pixels).save(path)
    assert np.array_equal(open_picture(path, "RGB"), pixels[..., :3])

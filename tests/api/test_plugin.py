"""Pillow saves and opens compressed files through the plugin."""

import io

import pytest
from helpers import photo, quick, swapped_profile
from PIL import Image

import bayesinr


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "I;16"])
def test_the_pillow_plugin(mode):
    bayesinr.register_pillow_plugin()
    image, file = Image.fromarray(photo()).convert("L" if mode == "I;16" else mode), io.BytesIO()
    image = image.convert(mode)
    profile = swapped_profile().replace(b"RGB ", b"RGB " if "RGB" in mode else b"GRAY", 1)
    image.info["icc_profile"] = profile
    image.save(file, format="BAYESINR", quality=40, effort="fast")
    assert file.getvalue() == quick(image, quality=40)
    opened = Image.open(file)
    assert (opened.format, opened.mode, opened.size) == ("BAYESINR", mode, (64, 48))
    assert opened.info["icc_profile"] == profile
    assert opened.tobytes() == bayesinr.decompress(file.getvalue()).tobytes()
    with pytest.raises(OSError, match="checksum"):
        Image.open(io.BytesIO(file.getvalue()[:-1]))

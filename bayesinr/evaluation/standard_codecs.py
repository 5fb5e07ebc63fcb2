"""The standard codecs that `eval` compares with, each with the options that serve it best."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image

from bayesinr.evaluation.compared_codec import ANCHOR, EYE_ANCHOR, ComparedCodec
from bayesinr.image.picture import Picture
from bayesinr.io.writing import image_of

_QUALITIES = (5, 15, 30, 50, 70, 85, 93, 98)
_AVIF_QUALITIES = (8, 20, 32, 44, 56, 68, 80, 92)
_JPEG_2000_RATIOS = (300, 150, 80, 40, 24, 14, 8, 4)  # The raw size over the file's.


def standard_codecs() -> list[ComparedCodec]:
    """Return all the standard codecs, with the two anchors first."""
    return [
        _avif(ANCHOR, tune="psnr"),
        eye_anchor(),
        _jpeg_xl(),
        _pillow_codec("WebP", "WEBP", _QUALITIES, _with_quality(method=6)),
        _pillow_codec("JPEG", "JPEG", _QUALITIES, _with_quality(optimize=True)),
        _pillow_codec("JPEG 2000", "JPEG2000", _JPEG_2000_RATIOS, _jpeg_2000_options),
    ]


def eye_anchor() -> ComparedCodec:
    """Return AVIF tuned for looks, which the codecs are compared with by SSIMULACRA2."""
    return _avif(EYE_ANCHOR, tune="iq")


def _avif(name: str, tune: str) -> ComparedCodec:
    """Return AVIF on one thread and with full chroma, under one of libaom's tunings."""
    options = _with_quality(speed=6, subsampling="4:4:4", advanced={"tune": tune}, max_threads=1)
    return _pillow_codec(name, "AVIF", _AVIF_QUALITIES, options)


def _jpeg_xl() -> ComparedCodec:
    """Return JPEG XL at effort 7, through imagecodecs."""

    def encode(image: Image.Image, quality: float) -> bytes:
        """Return the image's file."""
        return bytes(imagecodecs.jpegxl_encode(np.asarray(image), int(quality), effort=7))

    def decode(data: bytes) -> Image.Image:
        """Return the file's image."""
        return Image.fromarray(imagecodecs.jpegxl_decode(data))

    return _eight_bit_codec("JPEG XL", _QUALITIES, encode, decode)


def _with_quality(**fixed_options: Any) -> Callable[[float], dict[str, Any]]:
    """Return a function that gives Pillow's options for a quality: these, and that quality."""
    return lambda quality: fixed_options | {"quality": int(quality)}


def _jpeg_2000_options(ratio: float) -> dict[str, Any]:
    """Return Pillow's options for a bare codestream with the 9/7 wavelet and a colour transform."""
    return {
        "irreversible": True,
        "mct": 1,
        "no_jp2": True,
        "quality_mode": "rates",
        "quality_layers": [ratio],
    }


def _pillow_codec(
    name: str,
    pillow_format: str,
    settings: Sequence[float],
    options_for: Callable[[float], dict[str, Any]],
) -> ComparedCodec:
    """Return one of Pillow's formats as a codec. `options_for` turns a setting into its options."""

    def encode(image: Image.Image, setting: float) -> bytes:
        """Return the image's file."""
        file = io.BytesIO()
        image.save(file, pillow_format, **options_for(setting))
        return file.getvalue()

    def decode(data: bytes) -> Image.Image:
        """Return the file's image."""
        return Image.open(io.BytesIO(data))

    return _eight_bit_codec(name, settings, encode, decode)


def _eight_bit_codec(
    name: str,
    settings: Sequence[float],
    encode: Callable[[Image.Image, float], bytes],
    decode: Callable[[bytes], Image.Image],
) -> ComparedCodec:
    """Return a codec that is given 8-bit images, which are all that most standard codecs take.

    A deeper picture is scaled to 8 bits over the range of values that it uses, and back again.
    """

    def write(picture: Picture, setting: float) -> bytes:
        """Return the file of the picture in 8 bits."""
        levels = np.rint(picture.levels()).astype(np.uint8)
        return encode(image_of(Picture(pixels=levels)), setting)

    def read(data: bytes, original: Picture) -> np.ndarray:
        """Return the file's samples, with the original's channels and range."""
        mode = "L" if original.pixels.shape[2] == 1 else "RGB"
        levels = np.asarray(decode(data).convert(mode), np.float32)
        return original.samples(np.atleast_3d(levels))

    return ComparedCodec(name, settings, write, read)

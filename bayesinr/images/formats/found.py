"""What a reader found in a file, and the picture that a browser would show of it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from bayesinr.errors import ImageError
from bayesinr.images.colour import converted, with_colour_tags
from bayesinr.images.metadata import metadata_of, orientation_of
from bayesinr.images.picture import Picture, Resolution, plain

_GREY_MODES = ("1", "L", "LA", "La")


def refuse_samples(kind: str) -> ImageError:
    return ImageError(f"its samples are {kind}; save it with unsigned ones of at most 16 bits")


def check_samples(dtype: np.dtype) -> None:
    if dtype.kind in "fc":
        raise refuse_samples("floating point")
    if dtype.kind == "i" or dtype.itemsize > 2:
        raise refuse_samples("signed" if dtype.kind == "i" else f"{8 * dtype.itemsize}-bit")


def widened(samples: np.ndarray, top: int) -> np.ndarray:
    """From 0 to `top`, to all of 8 bits or of 16."""
    full, dtype = (255, np.uint8) if top < 256 else (65535, np.uint16)
    if top == full:
        return samples.astype(dtype, copy=False)
    table = np.rint(np.arange(top + 1) * (full / top)).astype(dtype)
    return table[np.minimum(samples.astype(dtype, copy=False), top)]


@dataclass
class Found:
    pixels: np.ndarray  # (height, width, 1 or 3), as they are stored.
    alpha: np.ndarray | None = None
    info: dict[Any, Any] = field(default_factory=dict)  # With Pillow's keys.
    losses: list[str] = field(default_factory=list)
    bands: list[np.ndarray] = field(default_factory=list)
    orientation: int | None = None  # Where it is not the EXIF's.

    @classmethod
    def of_array(cls, samples: np.ndarray, info: dict[Any, Any] | None = None) -> "Found":
        """Grey or RGB, and then any alpha."""
        samples = np.atleast_3d(samples)
        if samples.shape[2] % 2:
            return cls(samples, None, info or {})
        return cls(samples[..., :-1], samples[..., -1], info or {})

    @classmethod
    def of_image(cls, image: Image.Image) -> "Found":
        image.load()
        info, losses, key = dict(image.info), [], image.info.get("transparency")
        if image.mode in ("CMYK", "LAB"):
            losses.append(f"converted from {image.mode} to RGB")
            image = converted(image, info.pop("icc_profile", None) or b"") or image.convert("RGB")
        if image.mode == "F" or image.mode.startswith("I"):
            grey = np.asarray(image)
            if image.mode == "F" or grey.min() < 0 or grey.max() > 65535:
                check_samples(
                    grey.dtype if grey.max() <= 65535 or image.mode == "F" else np.dtype("u4")
                )
            alpha = None if key is None else np.uint16(65535) * (grey != key)
            return cls(grey.astype(np.uint16)[..., None], alpha, info)
        if image.mode in ("1", "L") and key is not None:
            grey, key = (
                np.asarray(image.convert("L")),
                255 * bool(key) if image.mode == "1" else key,
            )
            return cls(grey[..., None], np.uint8(255) * (grey != key), info)
        mode = ("L" if image.mode in _GREY_MODES else "RGB") + "A" * image.has_transparency_data
        found = cls.of_array(np.asarray(image if image.mode == mode else image.convert(mode)), info)
        return replace(found, losses=losses)

    def cropped(self, top: int, left: int, height: int, width: int) -> "Found":
        box = slice(top, top + height), slice(left, left + width)
        return replace(
            self, pixels=self.pixels[box], alpha=None if self.alpha is None else self.alpha[box]
        )

    def picture(self) -> Picture:
        turn = self.orientation or orientation_of(self.info)

        def upright(samples: np.ndarray) -> np.ndarray:
            samples = samples.swapaxes(0, 1) if turn > 4 else samples
            samples = samples[
                :: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1
            ]
            return np.ascontiguousarray(samples)

        (metadata, lost), resolution = metadata_of(self.info), _resolution(self.info)
        if resolution and turn > 4:
            resolution = resolution._replace(across=resolution.down, down=resolution.across)
        picture = replace(
            plain(upright(self.pixels), None if self.alpha is None else upright(self.alpha)),
            resolution=resolution,
            metadata=metadata,
            bands=tuple(plain(upright(band)[..., None]) for band in self.bands),
            losses=tuple(dict.fromkeys([*self.losses, *lost])),
        )
        return with_colour_tags(picture, self.info)


def _resolution(info: dict[Any, Any]) -> Resolution | None:
    for key in ("dpi", "aspect", "jfif_density", "resolution"):
        try:
            across, down = map(float, info[key])
        except (KeyError, TypeError, ValueError, ZeroDivisionError):
            continue
        if 1e-6 < across < 1e9 and 1e-6 < down < 1e9:
            found = Resolution(across, down, key == "dpi")
            return found if found.per_inch or not found.is_square else None
    return None

"""What a reader found in a file, and the picture that a browser would show of it.

A reader takes what it understands. It names every other part of the file as a loss.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from bayesinr.image import exif, xmp
from bayesinr.image.colour import converted, with_colour_tags
from bayesinr.image.display import upright, widened
from bayesinr.image.form import Form
from bayesinr.image.picture import Metadata, Picture, Resolution, Tag, joined, plain
from bayesinr.io.failures import undrawn_samples
from bayesinr.losses import Loss, LossKind

INDICES = Loss(LossKind.INDICES, "its palette indices are replaced by their colours")
_RESCALED = Loss(LossKind.DEPTH, "its stored values are scaled or inverted, as a viewer shows them")
_GREY_MODES = ("1", "L", "LA", "La")


def check_samples(samples: np.ndarray) -> None:
    if samples.dtype.kind in "fci" or samples.dtype.itemsize > 2:
        raise undrawn_samples(samples.dtype)


def frames_lost(count: int, kept: int = 0, noun: str = "frame") -> list[Loss]:
    which = f"{noun} {kept + 1}" if kept else f"the first {noun}"
    return [Loss(LossKind.FRAMES, f"only {which} of {count} is kept")] * (count > 1)


def pictures_lost(what: str) -> Loss:
    return Loss(LossKind.PICTURES, f"its further pictures are not kept ({what})")


@dataclass
class Found:
    pixels: np.ndarray  # (height, width, 1 or 3), not yet turned upright.
    alpha: np.ndarray | None = None
    info: dict[Any, Any] = field(default_factory=dict)  # With Pillow's keys, and `iptc`.
    losses: list[Loss] = field(default_factory=list)
    bands: list[np.ndarray] = field(default_factory=list)
    masks: list[np.ndarray] = field(default_factory=list)  # If any: its own, then each band's.
    orientation: int | None = None  # Where it is not the EXIF's.
    calibration: list[Tag] = field(default_factory=list)
    tags: list[Tag] = field(default_factory=list)  # Metadata that is carried unread.
    no_data: float | None = None
    form: Form | None = None
    is_as_stored: bool = True
    is_rescaled: bool = False  # Or inverted.
    is_scientific: bool = False

    @classmethod
    def of_array(cls, samples: np.ndarray, top: int | None = None) -> "Found":
        """Grey or RGB, and then any alpha. They are widened from `top`."""
        samples = np.atleast_3d(samples if top is None else widened(samples, top))
        # Single bits are widened too, but they have no values to lose.
        found = cls(samples, is_as_stored=top != 1, is_rescaled=top not in (None, 1, 255, 65535))
        if samples.shape[2] % 2:
            return found
        return replace(found, pixels=samples[..., :-1], alpha=samples[..., -1])

    @classmethod
    def of_image(cls, image: Image.Image) -> "Found":
        image.load()
        info, losses, key = dict(image.info), list[Loss](), image.info.get("transparency")
        if image.mode in ("CMYK", "LAB"):
            losses.append(Loss(LossKind.COLOUR, f"converted from {image.mode} to RGB"))
            image = converted(image, info.pop("icc_profile", None) or b"") or image.convert("RGB")
        if image.mode == "F" or image.mode.startswith("I"):
            grey = np.asarray(image)
            if image.mode == "F" or grey.min() < 0 or grey.max() > 65535:
                is_wide = image.mode != "F" and grey.max() > 65535
                raise undrawn_samples(np.dtype("u4") if is_wide else grey.dtype, image.size)
            alpha = None if key is None else np.uint16(65535) * (grey != key)
            return cls(grey.astype(np.uint16)[..., None], alpha, info)
        if image.mode in ("1", "L") and key is not None:
            key, grey = (
                255 * bool(key) if image.mode == "1" else key,
                np.asarray(image.convert("L")),
            )
            return cls(grey[..., None], np.uint8(255) * (grey != key), info)
        has_palette = image.mode in ("P", "PA")
        # In these formats indices are only a way to pack colours.
        losses += [INDICES] * (has_palette and image.format not in ("GIF", "ICO"))
        mode = ("L" if image.mode in _GREY_MODES else "RGB") + "A" * image.has_transparency_data
        found = cls.of_array(np.asarray(image if image.mode == mode else image.convert(mode)))
        return replace(found, info=info, losses=losses, is_as_stored=not has_palette)

    def cropped(self, top: int, left: int, height: int, width: int) -> "Found":
        box = slice(top, top + height), slice(left, left + width)
        alpha = None if self.alpha is None else self.alpha[box]
        return replace(self, pixels=self.pixels[box], alpha=alpha)

    def _metadata(self, is_transposed: bool) -> tuple[Metadata, list[Loss]]:
        block, packet, records, comment = (
            _bytes(self.info.get(key)) for key in ("exif", "xmp", "iptc", "comment")
        )
        text = self.info["text"] if isinstance(self.info.get("text"), list) else []
        text = text + [("Comment", comment.decode(errors="replace"))] * bool(comment)
        kept = exif.upright(block.removeprefix(exif.PREFIX), is_transposed)
        losses = [Loss(LossKind.METADATA, "its EXIF is dropped: it is damaged")] * (
            bool(block) and not kept
        )
        return Metadata(kept, xmp.upright(packet), tuple(text), records, tuple(self.tags)), losses

    @property
    def turn(self) -> int:
        block = _bytes(self.info.get("exif")).removeprefix(exif.PREFIX)
        return self.orientation or exif.orientation(block)

    def picture(self) -> Picture:
        turn = self.turn
        (metadata, lost), resolution = self._metadata(turn > 4), _resolution(self.info)
        if resolution and turn > 4:
            resolution = resolution._replace(across=resolution.down, down=resolution.across)
        alpha = None if self.alpha is None else upright(self.alpha, turn)
        masks: list[np.ndarray | None] = [upright(mask, turn) for mask in self.masks]
        masks = masks or [None] * (1 + len(self.bands))
        bands = tuple(
            plain(upright(band, turn)[..., None], None, self.no_data, mask)
            for band, mask in zip(self.bands, masks[1:], strict=True)
        )
        picture = replace(
            plain(upright(self.pixels, turn), alpha, self.no_data, masks[0]),
            form=self.form,
            resolution=resolution,
            calibration=tuple(self.calibration),
            metadata=metadata,
            bands=bands,
            is_as_stored=self.is_as_stored and not self.is_rescaled and turn == 1,
            is_scientific=self.is_scientific,
        )
        return with_colour_tags(picture.losing(*self.losses, *lost), self.info)


def picture_of_pages(founds: list[Found]) -> Picture:
    picture = joined([found.picture() for found in founds])
    is_changed = picture.is_measurement and any(found.is_rescaled for found in founds)
    return picture.losing(_RESCALED) if is_changed else picture


def _bytes(value: object) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="replace")
    return value if isinstance(value, bytes) else b""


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

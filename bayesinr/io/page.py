"""One page as a reader decoded it, and the picture that a browser would show of it.

A reader takes what it understands of a file, and names every other part as a loss. It leaves the
page as it is stored. Turning it upright and parsing its metadata are done here, for all formats.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bayesinr.image import exif, xmp
from bayesinr.image.colour import with_colour_tags
from bayesinr.image.display import upright, widened
from bayesinr.image.form import Form
from bayesinr.image.picture import Metadata, Picture, Resolution, Tag, joined, plain
from bayesinr.losses import Loss, LossKind

# EXIF numbers the eight orientations. From 5 on, they swap rows and columns.
ORIENTATIONS = range(1, 9)
UPRIGHT = 1
_FIRST_TRANSPOSED = 5

INDICES_LOST = Loss(LossKind.INDICES, "its palette indices are replaced by their colours")
_RESCALED = Loss(LossKind.DEPTH, "its stored values are scaled or inverted, as a viewer shows them")
_EXIF_DAMAGED = Loss(LossKind.METADATA, "its EXIF is dropped: it is damaged")

_RESOLUTION_KEYS = ("dpi", "aspect", "jfif_density", "resolution")  # Pillow's. The first counts.
_LEAST_RESOLUTION = 1e-6
_MOST_RESOLUTION = 1e9


def is_transposed(orientation: int) -> bool:
    """Return whether an EXIF orientation swaps a picture's width and height."""
    return orientation >= _FIRST_TRANSPOSED


def orientation_in(exif_block: bytes) -> int:
    """Return the orientation in an EXIF block, which may have JPEG's prefix or be empty."""
    return exif.orientation(exif_block.removeprefix(exif.PREFIX))


def frames_lost(count: int, kept: int = 0, noun: str = "frame") -> list[Loss]:
    """Return the loss of all of `count` frames but the one of index `kept`, if there are others."""
    if count <= 1:
        return []
    which = f"{noun} {kept + 1}" if kept else f"the first {noun}"
    return [Loss(LossKind.FRAMES, f"only {which} of {count} is kept")]


def pictures_lost(what: str) -> Loss:
    """Return the loss of a file's further pictures, such as a thumbnail or a depth map."""
    return Loss(LossKind.PICTURES, f"its further pictures are not kept ({what})")


@dataclass
class DecodedPage:
    """The samples and the tags of one page. The samples are not yet turned upright."""

    pixels: np.ndarray  # (height, width, 1 or 3).
    alpha: np.ndarray | None = None  # (height, width), as each band and each mask is.
    info: dict[Any, Any] = field(default_factory=dict)  # Tags under Pillow's keys, and `iptc`.
    losses: list[Loss] = field(default_factory=list)
    bands: list[np.ndarray] = field(default_factory=list)  # Channels besides colour and alpha.
    masks: list[np.ndarray] = field(default_factory=list)  # None, or the pixels' and each band's.
    orientation: int | None = None  # If it is not the one in the EXIF.
    calibration: list[Tag] = field(default_factory=list)  # What gives the samples their meaning.
    tags: list[Tag] = field(default_factory=list)  # Metadata that is carried unread.
    no_data: float | None = None  # The value of the samples that were not measured.
    form: Form | None = None  # On a first page: that of the array that all the pages make.
    is_as_stored: bool = True  # Whether the samples are the very numbers in the file.
    is_rescaled: bool = False  # Whether they were scaled or inverted to be shown.
    is_scientific: bool = False  # Whether it is from an instrument, by its format or its tags.

    @classmethod
    def of_array(cls, samples: np.ndarray, top: int | None = None) -> "DecodedPage":
        """Return the page of samples that are grey or RGB, and then any alpha.

        If `top` is given, it is the stored value of white, and they are widened to 8 or 16 bits.
        """
        if top is not None:
            samples = widened(samples, top)
        samples = np.atleast_3d(samples)
        # Single bits are widened too, but they have no values to lose.
        page = cls(samples, is_as_stored=top != 1, is_rescaled=top not in (None, 1, 255, 65535))
        has_alpha = samples.shape[2] % 2 == 0
        if has_alpha:
            return replace(page, pixels=samples[..., :-1], alpha=samples[..., -1])
        return page

    @classmethod
    def of_bands(cls, samples: np.ndarray) -> "DecodedPage":
        """Return the page of (height, width, bands), whose first band is shown in grey."""
        return cls(samples[..., :1], bands=channels_in(samples[..., 1:]))

    def cropped(self, top: int, left: int, height: int, width: int) -> "DecodedPage":
        """Return the page with only this rectangle of its pixels and its alpha."""
        box = slice(top, top + height), slice(left, left + width)
        alpha = None if self.alpha is None else self.alpha[box]
        return replace(self, pixels=self.pixels[box], alpha=alpha)

    @property
    def stored_orientation(self) -> int:
        """Return the EXIF orientation that its samples are stored in."""
        return self.orientation or orientation_in(self._block("exif"))

    def picture(self) -> Picture:
        """Return the page as a picture: upright, and with its tags parsed."""
        orientation = self.stored_orientation
        metadata = self._metadata(is_transposed(orientation))
        losses = list(self.losses)
        if self._block("exif") and not metadata.exif:
            losses.append(_EXIF_DAMAGED)
        resolution = _resolution_in(self.info)
        if resolution and is_transposed(orientation):
            resolution = resolution._replace(across=resolution.down, down=resolution.across)
        picture = replace(
            self._upright_samples(orientation),
            form=self.form,
            resolution=resolution,
            calibration=tuple(self.calibration),
            metadata=metadata,
            is_as_stored=self.is_as_stored and not self.is_rescaled and orientation == UPRIGHT,
            is_scientific=self.is_scientific,
        )
        return with_colour_tags(picture.losing(*losses), self.info)

    def _upright_samples(self, orientation: int) -> Picture:
        """Return a picture with no tags of its pixels, alpha, bands and masks, turned upright."""
        alpha = None if self.alpha is None else upright(self.alpha, orientation)
        masks: list[np.ndarray | None] = [upright(mask, orientation) for mask in self.masks]
        pixels_mask, *band_masks = masks or [None] * (1 + len(self.bands))
        bands = tuple(
            plain(upright(band, orientation)[..., None], None, self.no_data, mask)
            for band, mask in zip(self.bands, band_masks, strict=True)
        )
        first = plain(upright(self.pixels, orientation), alpha, self.no_data, pixels_mask)
        return replace(first, bands=bands)

    def _metadata(self, swaps_sides: bool) -> Metadata:
        """Return its metadata, as that reads once the page is upright. Damaged EXIF is left out."""
        texts = list(self.info["text"]) if isinstance(self.info.get("text"), list) else []
        comment = self._block("comment")
        if comment:
            texts.append(("Comment", comment.decode(errors="replace")))
        return Metadata(
            exif=exif.upright(self._block("exif").removeprefix(exif.PREFIX), swaps_sides),
            xmp=xmp.upright(self._block("xmp")),
            text=tuple(texts),
            iptc=self._block("iptc"),
            tags=tuple(self.tags),
        )

    def _block(self, key: str) -> bytes:
        """Return an entry of `info` as bytes. One that is absent or of another type is empty."""
        value = self.info.get(key)
        if isinstance(value, str):
            return value.encode(errors="replace")
        return value if isinstance(value, bytes) else b""


class Miniature(NamedTuple):
    """A page with all its tags but reduced samples, and the size that it is stored at."""

    page: DecodedPage
    width: int
    height: int

    @property
    def shown_size(self) -> tuple[int, int]:
        """Return the (width, height) of the whole page once it is upright."""
        if is_transposed(self.page.stored_orientation):
            return self.height, self.width
        return self.width, self.height


def channels_in(samples: np.ndarray) -> list[np.ndarray]:
    """Return a (height, width) view of each channel of (height, width, channels)."""
    return list(np.moveaxis(samples, 2, 0))


def picture_of_pages(pages: list[DecodedPage]) -> Picture:
    """Return the picture of all a file's pages. For a measurement, rescaling is a loss."""
    picture = joined([page.picture() for page in pages])
    if any(page.is_rescaled for page in pages) and picture.is_measurement:
        return picture.losing(_RESCALED)
    return picture


def _resolution_in(info: dict[Any, Any]) -> Resolution | None:
    """Return the resolution among Pillow's tags, unless it only says that pixels are square."""
    for key in _RESOLUTION_KEYS:
        try:
            across, down = map(float, info[key])
        except (KeyError, TypeError, ValueError, ZeroDivisionError):
            continue
        if all(_LEAST_RESOLUTION < density < _MOST_RESOLUTION for density in (across, down)):
            resolution = Resolution(across, down, per_inch=key == "dpi")
            return resolution if resolution.per_inch or not resolution.is_square else None
    return None

"""From the stored samples of one slice of a TIFF to its colours, its alpha and its bands.

An ordinary file is converted to what a viewer shows: widened, inverted, or put through its palette
or its inks. A scientific file *keeps its values*, since its tags speak of them. It then carries
the tags that say how to show them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from bayesinr.image import calibration
from bayesinr.image.colour import converted
from bayesinr.image.display import through_palette, widened
from bayesinr.image.ifd import Directory
from bayesinr.image.scale import needs_scale
from bayesinr.io.formats.tiff import codes
from bayesinr.io.formats.tiff.page_kinds import (
    TiffPage,
    colour_count,
    extras_of,
    is_alpha,
    is_grey,
    orientation_of,
)
from bayesinr.io.formats.tiff.tags import PageTags
from bayesinr.io.page import (
    INDICES_LOST,
    ORIENTATIONS,
    UPRIGHT,
    DecodedPage,
    channels_in,
    is_transposed,
)
from bayesinr.losses import Loss, LossKind

_PLAIN_MODELS = (codes.BLACK_IS_ZERO, codes.RGB)
_ONLY_BANDS = Loss(
    LossKind.COLOUR,
    "its samples are kept as plain bands, without their colour model, alpha or orientation",
)
_STALE_DESCRIPTION = Loss(
    LossKind.CALIBRATION,
    "its description of the stored values is dropped, as they have been converted",
)
_NO_DATA_BY_BAND = Loss(
    LossKind.CALIBRATION, "its no-data colour, which differs by band, is not kept exactly"
)


def decoded_slice(page: TiffPage, samples: np.ndarray, tags: PageTags) -> DecodedPage:
    """Return a slice of `page` with its tags. `samples` is (height, width, samples), as stored."""
    if needs_scale(samples.dtype):
        return _with_wide_samples(page, samples, tags)
    model = _model_of(page)
    # In ImageJ a palette is only a way to view the values.
    needs_converting = model == codes.INKS or (model == codes.PALETTE and not tags.is_imagej)
    if tags.is_scientific and not needs_converting:
        return _with_stored_values(page, samples, tags)
    return _as_viewer_shows(page, samples, tags)


def with_tags(decoded: DecodedPage, tags: PageTags, meaning: Directory) -> DecodedPage:
    """Return the slice with its page's metadata and losses, and with `meaning` as calibration."""
    return replace(
        decoded,
        info=dict(tags.info),
        losses=tags.losses + decoded.losses,
        calibration=list(calibration.as_tags(meaning)),
        tags=list(calibration.as_tags(tags.others)),
        is_scientific=tags.is_scientific,
    )


def _with_wide_samples(page: TiffPage, samples: np.ndarray, tags: PageTags) -> DecodedPage:
    """Return a slice of signed, 32-bit or floating-point samples, which stay as they are stored."""
    colours = 3 if page.photometric == codes.RGB and colour_count(page) == 3 else 1
    is_plain = page.photometric in _PLAIN_MODELS and not any(extras_of(page))
    decoded = DecodedPage(
        samples[..., :colours],
        bands=channels_in(samples[..., colours:]),
        losses=[] if is_plain and orientation_of(page) == UPRIGHT else [_ONLY_BANDS],
        orientation=UPRIGHT,
        no_data=next(iter(tags.no_data), None),
    )
    return with_tags(decoded, tags, tags.calibration)


def _with_stored_values(page: TiffPage, samples: np.ndarray, tags: PageTags) -> DecodedPage:
    """Return a slice with its values as they are, and with any unusual tags of display."""
    top = _top_of(page, samples)
    values = samples.astype(_unsigned_type(top), copy=False)
    full_range = np.iinfo(values.dtype).max
    decoded = _sorted_channels(page, values, opaque=top)
    is_usual = {
        codes.BITS_PER_SAMPLE: top == full_range,
        codes.ORIENTATION: _valid_orientation(page) == UPRIGHT,
        codes.PHOTOMETRIC: _model_of(page) not in (codes.WHITE_IS_ZERO, codes.PALETTE),
    }
    display = {code: entry for code, entry in tags.display.items() if not is_usual.get(code)}
    marks = {mark for mark in tags.no_data if mark % 1 == 0 and 0 <= mark <= full_range}
    if len(marks) == 1:
        decoded.no_data = int(marks.pop())
    elif marks:
        decoded.losses.append(_NO_DATA_BY_BAND)
    decoded.orientation = UPRIGHT
    return with_tags(decoded, tags, {**tags.calibration, **display})


def _as_viewer_shows(page: TiffPage, samples: np.ndarray, tags: PageTags) -> DecodedPage:
    """Return a slice in grey or RGB of 8 or 16 bits, without any tags that this makes untrue."""
    model = _model_of(page)
    top = _top_of(page, samples)
    values = widened(samples, top)
    full_range = np.iinfo(values.dtype).max
    decoded = _sorted_channels(page, values, opaque=full_range)
    if model == codes.WHITE_IS_ZERO:
        decoded.pixels = ~decoded.pixels
    elif model == codes.PALETTE:
        decoded.pixels = through_palette(samples[..., :1].astype(values.dtype), page.colormap)
        decoded.losses.append(INDICES_LOST)
    elif model == codes.INKS:
        profile = tags.info.get("icc_profile")
        decoded.pixels = _from_inks(decoded.pixels, profile)
        depth = " at 8 bits" if profile and full_range > 255 else ""
        decoded.losses.append(Loss(LossKind.COLOUR, f"converted from CMYK to RGB{depth}"))
    orientation = _valid_orientation(page)
    meaning = dict(tags.calibration)
    if model in (codes.PALETTE, codes.INKS) or is_transposed(orientation):
        decoded.losses += _drop_stale(meaning, is_transposed(orientation))
    is_widened = top != full_range
    decoded = replace(
        with_tags(decoded, tags, meaning),
        orientation=orientation,
        is_rescaled=top > 1 and (is_widened or model == codes.WHITE_IS_ZERO),
        is_as_stored=decoded.is_as_stored and model in _PLAIN_MODELS and not is_widened,
        is_scientific=tags.is_scientific or is_grey(page),
    )
    if model == codes.INKS:
        decoded.info.pop("icc_profile", None)  # It was of the inks.
    return decoded


def _sorted_channels(page: TiffPage, values: np.ndarray, opaque: int) -> DecodedPage:
    """Return the colours, the first alpha and the bands of (height, width, samples).

    Colours that are premultiplied are divided by the alpha, whose highest value is `opaque`.
    """
    colours = colour_count(page)
    decoded = DecodedPage(values[..., :colours], bands=channels_in(values[..., colours:]))
    meanings = extras_of(page)[: values.shape[2] - colours]
    alpha_index = next((index for index, extra in enumerate(meanings) if is_alpha(extra)), None)
    if alpha_index is None:
        return decoded
    alpha = decoded.bands.pop(alpha_index)
    decoded.alpha = alpha
    if meanings[alpha_index] == codes.PREMULTIPLIED and _model_of(page) != codes.PALETTE:
        gain = np.float32(opaque) / np.maximum(alpha, 1)[..., None]
        decoded.pixels = np.rint(decoded.pixels * gain).clip(max=opaque).astype(values.dtype)
        decoded.is_as_stored = False
    return decoded


def _drop_stale(meaning: Directory, swaps_sides: bool) -> list[Loss]:
    """Remove from `meaning` what speaks of the stored values, and return the loss of that."""
    if swaps_sides:  # The resolution is still in the metadata, where it is turned with the page.
        for code in calibration.RESOLUTION:
            meaning.pop(code, None)
    dropped = [meaning.pop(code, None) for code in (codes.DESCRIPTION, *calibration.VALUES)]
    return [_STALE_DESCRIPTION] if any(dropped) else []


def _model_of(page: TiffPage) -> int:
    """Return a page's photometric model. One with too few samples for its model is grey."""
    needs_one_sample = page.photometric in (codes.WHITE_IS_ZERO, codes.PALETTE)
    return page.photometric if needs_one_sample or colour_count(page) > 1 else codes.BLACK_IS_ZERO


def _top_of(page: TiffPage, samples: np.ndarray) -> int:
    """Return the highest value that a page's samples can have."""
    depths = set(np.ravel(page.bitspersample))
    if len(depths) > 1:  # tifffile itself widens samples of unlike depths.
        return np.iinfo(samples.dtype).max
    return 2 ** min(int(depths.pop()), 16) - 1


def _unsigned_type(top: int) -> type[np.unsignedinteger[Any]]:
    """Return the type, of 8 or 16 bits, that holds values up to `top`."""
    return np.uint8 if top < 256 else np.uint16


def _valid_orientation(page: TiffPage) -> int:
    """Return a page's orientation. An impossible one counts as upright."""
    orientation = orientation_of(page)
    return int(orientation) if orientation in ORIENTATIONS else UPRIGHT


def _from_inks(inks: np.ndarray, profile: bytes | None) -> np.ndarray:
    """Return the RGB of (height, width, CMYK): through its profile at 8 bits, or else naively."""
    top = np.iinfo(inks.dtype).max
    if profile:
        height, width, _ = inks.shape
        eight_bits = inks if top == 255 else (inks >> 8).astype(np.uint8)
        image = converted(Image.frombytes("CMYK", (width, height), eight_bits.tobytes()), profile)
        if image:
            return np.asarray(image).astype(inks.dtype) * (top // 255)
    light = (top - inks).astype(np.float32)  # What each ink lets through.
    return np.rint(light[..., :3] * light[..., 3:] / top).astype(inks.dtype)

"""Colour tags: which say sRGB, which say linear light, and converting to sRGB.

A file can say what its samples' colours are in four ways. A browser heeds the first that is there:
*code points* (four numbers from ITU-T H.273), an ICC *profile*, a mark that it is sRGB, or a gamma
with the chromaticities of its *primaries*.
"""

import io
import struct
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from bayesinr.errors import TargetError
from bayesinr.image.extremes import usual_range
from bayesinr.image.picture import Picture, in_eight_bits
from bayesinr.image.transfer import to_srgb_curve
from bayesinr.limits import MAX_PROFILE_BYTES
from bayesinr.losses import Loss, LossKind

_PNG_UNIT = 100_000  # PNG writes a gamma or a chromaticity as a whole number of these parts of 1.
_TOLERANCE = 1e-4  # A gamma or a chromaticity this close to sRGB's counts as sRGB's.
_SRGB_GAMMA = 0.45455
_SRGB_PRIMARIES = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)  # x and y of white, R, G, B.
_LEAST_LINEAR_GAMMA = 0.8  # From here on, the sRGB curve suits the eye better than the file's own.

# The code points name the primaries, the transfer curve, the matrix (none) and the range (full).
_SRGB_POINTS = bytes([1, 13, 0, 1])
_LINEAR_TRANSFER = 8
_LINEAR_SRGB_POINTS = bytes([1, _LINEAR_TRANSFER, 0, 1])

_PROFILE_SPACE = slice(16, 20)  # Where a profile's header names the kind of samples it is for.
_SPACES = {b"GRAY", b"RGB ", b"CMYK", b"Lab "}
# The rounded matrix of an sRGB profile moves a dark channel beside a bright one by a few levels,
# and no others.
_LARGEST_SRGB_SHIFT = 6
_MEAN_SRGB_SHIFT = 0.3
_LARGEST_LINEAR_SHIFT = 2  # In levels, between a linear profile's grey ramp and the ideal one.
_RAMP = np.arange(256, dtype=np.uint8)


def converted(image: Image.Image, profile: bytes) -> Image.Image | None:
    """Return the image in 8-bit sRGB, or `None` if the profile cannot be applied to it."""
    try:
        return ImageCms.profileToProfile(
            image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
    except ImageCms.PyCMSError:
        return None


@lru_cache(maxsize=4)  # A stack may have the same one on every page.
def is_srgb(profile: bytes) -> bool:
    """Return whether converting from this profile to sRGB leaves a lattice of colours as it is.

    The many sRGB profiles share no name or bytes, so only what they do can tell them.
    """
    levels = _RAMP[::15]
    lattice = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(1, -1, 3)
    shown = converted(Image.fromarray(lattice), profile)
    if shown is None:
        return False
    shifts = np.abs(np.asarray(shown, int) - lattice)
    return bool(shifts.max() <= _LARGEST_SRGB_SHIFT and shifts.mean() < _MEAN_SRGB_SHIFT)


@lru_cache(maxsize=4)
def _is_linear_profile(profile: bytes) -> bool:
    """Return whether the profile shows a dark grey about as bright as linear light would be."""
    dark = 48
    mode = "L" if profile[_PROFILE_SPACE] == b"GRAY" else "RGB"
    shown = converted(Image.new("L", (1, 1), dark).convert(mode), profile)
    least_signal = to_srgb_curve(np.array(dark / 255) ** (1 / _LEAST_LINEAR_GAMMA))
    return shown is not None and bool(np.asarray(shown)[0, 0, 1] >= 255 * least_signal)


def is_linear(picture: Picture) -> bool:
    """Return whether the colour tag that a browser heeds says that the samples are linear light."""
    if picture.code_points:
        return picture.code_points[1] == _LINEAR_TRANSFER
    if picture.profile:
        return _is_linear_profile(picture.profile)
    return int.from_bytes(picture.gamma) >= _LEAST_LINEAR_GAMMA * _PNG_UNIT


def with_coding_curve(picture: Picture) -> Picture:
    """Return the picture marked for a perceptual curve, if it is linear and is no measurement."""
    return replace(picture, has_curve=is_linear(picture) and not picture.is_measurement)


def with_gamma_as_code_points(picture: Picture) -> Picture:
    """Return the picture with code points in place of a linear gamma in sRGB's primaries."""
    if picture.code_points or int.from_bytes(picture.gamma) != _PNG_UNIT:
        return picture
    if not _are_srgb_primaries(_from_png_numbers(picture.primaries)):
        return picture
    return replace(picture, code_points=_LINEAR_SRGB_POINTS, gamma=b"", primaries=b"")


def with_colour_tags(picture: Picture, info: dict[Any, Any]) -> Picture:
    """Return the picture with the colour tags that a browser would heed.

    `info` is Pillow's dictionary of a file's tags, with any "code_points" added.
    """
    points = info.get("code_points")
    if points == _SRGB_POINTS:
        return replace(picture, srgb=True)
    if isinstance(points, bytes) and len(points) == len(_SRGB_POINTS):
        # Any other tags stay, for the programs and the formats that know no code points.
        picture = replace(picture, code_points=points)
    profile = info.get("icc_profile") or b""
    if not isinstance(profile, bytes) or len(profile) > MAX_PROFILE_BYTES:
        cause = f"the colour profile is dropped: it is damaged or over {MAX_PROFILE_BYTES:,} bytes"
        return picture.losing(Loss(LossKind.COLOUR, cause))
    if not profile:
        return _with_gamma_tags(picture, info)
    pictures_space = b"GRAY" if picture.pixels.shape[2] == 1 else b"RGB "
    if profile[_PROFILE_SPACE] in _SPACES - {pictures_space}:
        cause = "the colour profile is ignored: it is for another kind of colour than the picture's"
        return _with_gamma_tags(picture.losing(Loss(LossKind.COLOUR, cause)), info)
    if is_srgb(profile):
        return replace(picture, srgb=True, is_as_stored=False)
    return replace(picture, profile=profile)


def _with_gamma_tags(picture: Picture, info: dict[Any, Any]) -> Picture:
    """Return the picture with the sRGB mark, or else with any gamma and primaries of `info`."""
    gamma = info.get("gamma")
    primaries = info.get("chromaticity") or ()
    if len(primaries) != len(_SRGB_PRIMARIES):
        primaries = ()
    has_srgb_gamma = gamma and abs(gamma - _SRGB_GAMMA) < _TOLERANCE
    if "srgb" in info or (has_srgb_gamma and _are_srgb_primaries(primaries)):
        return replace(picture, srgb=True)
    return replace(
        picture,
        gamma=_as_png_numbers(gamma) if gamma else b"",
        primaries=_as_png_numbers(*primaries),
    )


def tags_as_info(picture: Picture) -> dict[str, Any]:
    """Return the picture's colour tags under Pillow's names. This undoes `with_colour_tags`."""
    gammas = _from_png_numbers(picture.gamma)
    tags = {
        "icc_profile": picture.profile,
        "gamma": gammas[0] if gammas else None,
        "chromaticity": _from_png_numbers(picture.primaries),
        "code_points": picture.code_points,
    }
    info: dict[str, Any] = {key: tag for key, tag in tags.items() if tag}
    if picture.srgb:
        info["srgb"] = 0  # The perceptual rendering intent.
    return info


def _are_srgb_primaries(primaries: tuple[float, ...]) -> bool:
    """Return whether eight chromaticities are sRGB's. A file that has none is taken to be so."""
    return not primaries or np.allclose(primaries, _SRGB_PRIMARIES, atol=_TOLERANCE)


def _as_png_numbers(*numbers: float) -> bytes:
    """Return numbers as the content of a gAMA or cHRM chunk."""
    return b"".join(struct.pack(">I", round(number * _PNG_UNIT)) for number in numbers)


def _from_png_numbers(chunk: bytes) -> tuple[float, ...]:
    """Return the numbers in the content of a gAMA or cHRM chunk."""
    return tuple(parts / _PNG_UNIT for (parts,) in struct.iter_unpack(">I", chunk))


def in_srgb(picture: Picture) -> Picture:
    """Return the picture with no profile on any page, for a budget that cannot hold one.

    It raises `TargetError` if a page's profile cannot be applied.
    """
    return picture.each_page(lambda page: _page_in_srgb(page) if page.profile else page)


def _page_in_srgb(page: Picture) -> Picture:
    """Return a page converted from its profile to sRGB. A measurement only loses its profile."""
    if page.is_scientific:  # Its numbers matter more than its looks.
        dropped = Loss(LossKind.COLOUR, "the colour profile is dropped: the budget cannot hold it")
        return replace(page, profile=b"").losing(dropped)
    losses = [Loss(LossKind.COLOUR, "converted to sRGB: the budget cannot hold the colour profile")]
    if page.pixels.shape[2] == 1:
        pixels = _grey_in_srgb(page.pixels, page.profile)
    elif not page.used:
        pixels = _bytes_in_srgb(page.pixels, page.profile)
    elif (matrix := _matrix_to_srgb(page.profile)) is not None:
        # Eight bits of linear light would leave bands in the shadows.
        light = (page.pixels / np.float32(65535) @ matrix.T).clip(0, 1)
        pixels = np.rint(65535 * to_srgb_curve(light)).astype(np.uint16)
    else:
        losses.append(Loss(LossKind.DEPTH, "that conversion has a precision of 8 bits"))
        pixels = _bytes_in_srgb(in_eight_bits(page).pixels, page.profile) * np.uint16(65535 // 255)
    used = usual_range(pixels, page.alpha)
    page = replace(page, pixels=pixels, used=used, profile=b"", srgb=True, has_curve=False)
    return page.losing(*losses)


def _bytes_in_srgb(samples: np.ndarray, profile: bytes) -> np.ndarray:
    """Return 8-bit grey or RGB samples as (height, width, 3) of sRGB, or raise `TargetError`."""
    shown = converted(Image.fromarray(samples), profile)
    if shown is None:
        raise TargetError(
            "the colour profile neither fits the budget nor converts; allow more bytes"
        )
    return np.asarray(shown)


def _grey_in_srgb(pixels: np.ndarray, profile: bytes) -> np.ndarray:
    """Return grey samples through the profile's interpolated tone curve, at their own depth."""
    tone_curve = _bytes_in_srgb(_RAMP[None], profile)[0, :, 1]
    samples_per_level = np.iinfo(pixels.dtype).max / 255
    toned = np.interp(pixels / samples_per_level, _RAMP, tone_curve) * samples_per_level
    return np.rint(toned).astype(pixels.dtype)


def _matrix_to_srgb(profile: bytes) -> np.ndarray | None:
    """Return the float32 (3, 3) matrix from an RGB profile's samples to sRGB's linear light.

    That is `None` unless the profile is a matrix with straight curves.
    """
    shown = converted(Image.fromarray(_RAMP[None]).convert("RGB"), profile)
    straight = 255 * to_srgb_curve(_RAMP / 255)[:, None]
    if shown is None or np.abs(np.asarray(shown) - straight).max() > _LARGEST_LINEAR_SHIFT:
        return None
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile)).profile
    if not source.is_matrix_shaper:
        return None
    srgb = ImageCms.createProfile("sRGB")
    return np.linalg.solve(_colorants(srgb), _colorants(source)).astype(np.float32)


def _colorants(profile: Any) -> np.ndarray:
    """Return the (3, 3) matrix from a matrix profile's linear RGB to XYZ."""
    colorants = profile.red_colorant, profile.green_colorant, profile.blue_colorant
    return np.array([xyz for xyz, _ in colorants]).T

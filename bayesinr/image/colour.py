"""Colour tags: which say sRGB, which say linear light, and converting to sRGB."""

import io
import struct
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from bayesinr.errors import TargetError
from bayesinr.image.picture import Picture, in_eight_bits, usual_range
from bayesinr.image.transfer import to_srgb_curve
from bayesinr.limits import MAX_PROFILE_BYTES
from bayesinr.losses import Loss, LossKind

_SRGB_GAMMA = 0.45455
_SRGB_PRIMARIES = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_SRGB_POINTS = bytes([1, 13, 0, 1])
_SPACES = {b"GRAY", b"RGB ", b"CMYK", b"Lab "}
_PNG_UNIT = 100_000
_BT709_PRIMARIES = 1  # Among the code points of ITU-T H.273, as is the next. sRGB has them too.
_LINEAR_TRANSFER = 8
_LEAST_LINEAR_GAMMA = 0.8  # From here on, the sRGB curve suits the eye better than the file's own.


def converted(image: Image.Image, profile: bytes) -> Image.Image | None:
    """The image in sRGB, or `None` if the profile is not one that can be applied to it."""
    try:
        return ImageCms.profileToProfile(
            image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
    except ImageCms.PyCMSError:
        return None


@lru_cache(maxsize=4)  # A stack may have the same one on every page.
def is_srgb(profile: bytes) -> bool:
    """By what it does to a lattice of colours: the many sRGB profiles share no name or bytes."""
    ramp = np.arange(0, 256, 15, dtype=np.uint8)
    lattice = np.stack(np.meshgrid(ramp, ramp, ramp), -1).reshape(1, -1, 3)
    shown = converted(Image.fromarray(lattice), profile)
    if shown is None:
        return False
    # A rounded matrix moves a dark channel beside a bright one by a few levels, and no others.
    moved = np.abs(np.asarray(shown, int) - lattice)
    return bool(moved.max() <= 6 and moved.mean() < 0.3)


@lru_cache(maxsize=4)
def _is_linear_profile(profile: bytes) -> bool:
    """Return whether the profile shows a dark grey about as bright as linear light would be."""
    dark = 48
    mode = "L" if profile[16:20] == b"GRAY" else "RGB"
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
    primaries = tags_as_info(picture).get("chromaticity", _SRGB_PRIMARIES)
    if not np.allclose(primaries, _SRGB_PRIMARIES, atol=1e-4):
        return picture
    points = bytes([_BT709_PRIMARIES, _LINEAR_TRANSFER, 0, 1])
    return replace(picture, code_points=points, gamma=b"", primaries=b"")


def with_colour_tags(picture: Picture, info: dict[Any, Any]) -> Picture:
    """Add what a browser would heed: code points, a profile, the sRGB mark or gamma, in turn."""
    profile, points = info.get("icc_profile") or b"", info.get("code_points")
    if points == _SRGB_POINTS:
        return replace(picture, srgb=True)
    if isinstance(points, bytes) and len(points) == len(_SRGB_POINTS):
        # Any other tags stay, for the programs and the formats that know no code points.
        picture = replace(picture, code_points=points)
    if not isinstance(profile, bytes) or len(profile) > MAX_PROFILE_BYTES:
        lost = f"the colour profile is dropped: it is damaged or over {MAX_PROFILE_BYTES:,} bytes"
        return picture.losing(Loss(LossKind.COLOUR, lost))
    if profile and profile[16:20] in _SPACES - {
        b"GRAY" if picture.pixels.shape[2] == 1 else b"RGB "
    }:
        lost = "the colour profile is ignored: it is for another kind of colour than the picture's"
        picture, profile = picture.losing(Loss(LossKind.COLOUR, lost)), b""
    if profile and is_srgb(profile):
        return replace(picture, srgb=True, is_as_stored=False)
    if profile:
        return replace(picture, profile=profile)
    gamma, primaries = info.get("gamma"), info.get("chromaticity")
    primaries = primaries if primaries and len(primaries) == len(_SRGB_PRIMARIES) else None
    usual = primaries is None or np.allclose(primaries, _SRGB_PRIMARIES, atol=1e-4)
    if "srgb" in info or (gamma and abs(gamma - _SRGB_GAMMA) < 1e-4 and usual):
        return replace(picture, srgb=True)
    return replace(
        picture,
        gamma=struct.pack(">I", round(gamma * _PNG_UNIT)) if gamma else b"",
        primaries=struct.pack(">8I", *(round(x * _PNG_UNIT) for x in primaries or ()))
        if primaries
        else b"",
    )


def tags_as_info(picture: Picture) -> dict[str, Any]:
    """Undo `with_colour_tags`."""
    gamma, primaries = (
        tuple(x / _PNG_UNIT for (x,) in struct.iter_unpack(">I", chunk))
        for chunk in (picture.gamma, picture.primaries)
    )
    tags = {"icc_profile": picture.profile, "gamma": gamma and gamma[0], "chromaticity": primaries}
    tags["code_points"] = picture.code_points
    return {key: tag for key, tag in tags.items() if tag} | ({"srgb": 0} if picture.srgb else {})


def in_srgb(picture: Picture) -> Picture:
    """The same colours, with no profile on any page."""
    return picture.each_page(lambda page: _page_in_srgb(page) if page.profile else page)


def _page_in_srgb(picture: Picture) -> Picture:
    if picture.is_scientific:  # Its numbers matter more than its looks.
        lost = Loss(LossKind.COLOUR, "the colour profile is dropped: the budget cannot hold it")
        return replace(picture, profile=b"").losing(lost)
    grey = picture.pixels.shape[2] == 1
    ramp = np.arange(256, dtype=np.uint8)
    losses = [Loss(LossKind.COLOUR, "converted to sRGB: the budget cannot hold the colour profile")]
    matrix = _matrix_to_srgb(picture.profile) if picture.used and not grey else None
    if matrix is not None:  # Eight bits of linear light would leave bands in the shadows.
        light = (picture.pixels / np.float32(65535) @ matrix.T).clip(0, 1)
        pixels = np.rint(65535 * to_srgb_curve(light)).astype(np.uint16)
        return _with_srgb_pixels(picture, pixels).losing(*losses)
    if picture.used and not grey:
        losses.append(Loss(LossKind.DEPTH, "that conversion has a precision of 8 bits"))
    source = ramp[None] if grey else (in_eight_bits(picture) if picture.used else picture).pixels
    shown = converted(Image.fromarray(source), picture.profile)
    if shown is None:
        raise TargetError(
            "the colour profile neither fits the budget nor converts; allow more bytes"
        )
    pixels = np.asarray(shown)
    if grey:  # Through the profile's tone curve, which keeps a 16-bit picture's depth.
        unit = np.iinfo(picture.pixels.dtype).max / 255
        toned = np.interp(picture.pixels / unit, ramp, pixels[0, :, 1]) * unit
        pixels = np.rint(toned).astype(picture.pixels.dtype)
    elif picture.used:
        pixels = pixels * np.uint16(257)
    return _with_srgb_pixels(picture, pixels).losing(*losses)


def _with_srgb_pixels(picture: Picture, pixels: np.ndarray) -> Picture:
    used = usual_range(pixels, picture.alpha)
    return replace(picture, pixels=pixels, used=used, profile=b"", srgb=True, has_curve=False)


def _matrix_to_srgb(profile: bytes) -> np.ndarray | None:
    """Return the float32 (3, 3) matrix from an RGB profile's samples to sRGB's linear light.

    That is `None` unless the profile is a matrix with straight curves.
    """
    ramp = np.arange(256, dtype=np.uint8)
    shown = converted(Image.fromarray(ramp[None]).convert("RGB"), profile)
    straight = 255 * to_srgb_curve(ramp / 255)[:, None]
    if shown is None or np.abs(np.asarray(shown) - straight).max() > 2:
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

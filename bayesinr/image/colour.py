"""Colour profiles: which are sRGB, and converting to sRGB."""

import io
import struct
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from bayesinr.errors import TargetError
from bayesinr.image.picture import Picture, in_eight_bits, usual_range
from bayesinr.losses import Loss, LossKind
from bayesinr.settings import MAX_PROFILE_BYTES

_SRGB_GAMMA = 0.45455
_SRGB_PRIMARIES = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_SRGB_POINTS = bytes([1, 13, 0, 1])
_SPACES = {b"GRAY", b"RGB ", b"CMYK", b"Lab "}
_PNG_UNIT = 100_000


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
    return replace(
        picture,
        pixels=pixels,
        used=usual_range(pixels, picture.alpha),
        profile=b"",
        srgb=True,
    ).losing(*losses)

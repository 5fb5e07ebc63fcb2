"""Microscopes' own kinds of TIFF, which give the size of a pixel in tags or text of their own."""

import re
from contextlib import suppress
from typing import Any

from bayesinr.io.formats.tiff import codes

# The tags that point into the file in a vendor's own way, so cannot be carried, and whose they are.
VENDOR_OF_TAG = dict.fromkeys(codes.METAMORPH_TAGS, "MetaMorph") | {codes.ZEISS_LSM: "Zeiss LSM"}

_MICRONS_A_METRE = 1e6
_MICRONS_IN = {"um": 1, "µm": 1, "micron": 1, "microns": 1, "nm": 1e-3, "mm": 1e3}
_APERIO_PIXEL_SIZE = re.compile(r"MPP = ([\d.]+)")


def is_from_instrument(tiff: Any) -> bool:
    """Return whether a file that tifffile has opened is of one of these kinds."""
    return bool(tiff.is_lsm or tiff.is_stk or _is_aperio(tiff) or tiff.is_fei or tiff.is_sem)


def pixel_size_of(tiff: Any) -> tuple[float, float] | None:
    """Return the width and the height of a pixel in microns, if the vendor's tags give them."""
    with suppress(Exception):  # A vendor's tags may hold anything.
        if tiff.is_lsm:
            fields = tiff.lsm_metadata
            return _MICRONS_A_METRE * fields["VoxelSizeX"], _MICRONS_A_METRE * fields["VoxelSizeY"]
        match = _APERIO_PIXEL_SIZE.search(tiff.pages[0].description) if _is_aperio(tiff) else None
        if match:
            return float(match[1]), float(match[1])
        if tiff.is_fei:
            scan = tiff.fei_metadata["Scan"]
            return _MICRONS_A_METRE * scan["PixelWidth"], _MICRONS_A_METRE * scan["PixelHeight"]
        if tiff.is_sem:
            fields = tiff.sem_metadata
            _, size, unit = fields.get("ap_image_pixel_size") or fields["ap_pixel_size"]
            return size * _MICRONS_IN[unit], size * _MICRONS_IN[unit]
        fields = tiff.stk_metadata
        microns = _MICRONS_IN[fields["CalibrationUnits"].strip().lower()]
        return microns * float(fields["XCalibration"]), microns * float(fields["YCalibration"])
    return None


def _is_aperio(tiff: Any) -> bool:
    """Return whether it is Aperio's, in tiles or in strips. tifffile's `is_svs` asks for tiles."""
    return bool(tiff.pages.first.description.startswith("Aperio"))

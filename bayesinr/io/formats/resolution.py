"""A resolution as PNG and BMP store it: whole numbers of pixels in a metre."""

from bayesinr.image.picture import Resolution

METRES_AN_INCH = 0.0254
MOST_PER_METRE = 2**31 - 1


def fits_per_metre(resolution: Resolution | None) -> bool:
    """Return whether such numbers come close to a resolution. It is true if there is none."""
    return resolution is None or resolution.fits(1 / METRES_AN_INCH, MOST_PER_METRE)

"""The limits on what a file may hold, and the checks that raise a `LimitError` past them.

They keep a small hostile file from asking for all of a machine's memory. `max_pixels` is the one
limit that a caller sets, with `--max-pixels`, and several others grow with it. A *part* is one band
or one page of a picture.
"""

from bayesinr.errors import LimitError

MAX_PIXELS = 250_000_000  # The default of `max_pixels`.
MAX_SIDE = 65_535
MAX_PARTS = 16_384
MAX_KEY_INTERVAL = 1024  # The most pictures of a sequence from one key picture to the next.
MAX_PROFILE_BYTES = 4 * 2**20  # The largest colour profile.
# These two are for all of a file's pages together.
MAX_METADATA_BYTES = 16 * 2**20
MAX_TEXTS = 2**17

_MOST_BYTES_PER_PIXEL = 32  # Four samples in float64.
_MOST_STREAMED_PIXELS = 2**50


def check_size(width: int, height: int, max_pixels: int) -> None:
    """Refuse a picture that is empty, that has too long a side, or that has too many pixels."""
    if min(width, height) < 1 or max(width, height) > MAX_SIDE:
        raise LimitError(f"{width}x{height} is not allowed: a side is from 1 to {MAX_SIDE} pixels")
    if width * height > max_pixels:
        raise LimitError(
            f"{width}x{height} is over the limit of {max_pixels:,} pixels; "
            "raise it with --max-pixels if you trust the file"
        )


def check_parts(count: int, pixels: int, max_pixels: int) -> None:
    """Refuse a picture that has too many parts, or too many `pixels` in all its parts together."""
    if count > MAX_PARTS:
        raise LimitError(f"it has more than {MAX_PARTS:,} bands and pages; split it")
    if pixels > max_pixels:
        raise LimitError(
            f"its bands and pages are over the limit of {max_pixels:,} pixels; "
            "raise it with --max-pixels if you trust the file"
        )


def check_file_size(size: int, max_pixels: int) -> None:
    """Refuse to keep a source file whole if it has more bytes than any allowed picture needs."""
    limit = _MOST_BYTES_PER_PIXEL * max_pixels + MAX_METADATA_BYTES
    if size > limit:
        raise LimitError(
            f"its {size:,} bytes are over the limit of {limit:,}; "
            "raise it with --max-pixels if you trust the file"
        )


def scaled_limit(limit: int, max_pixels: int) -> int:
    """Return another limit, raised in proportion if the caller has raised the pixel limit."""
    return max(limit, limit * max_pixels // MAX_PIXELS)


def streamed_limit(max_pixels: int) -> int:
    """Return the pixel limit for samples that are coded a few tiles at a time.

    Such samples take no memory, so the limit holds only if the caller has lowered it.
    """
    if max_pixels < MAX_PIXELS:
        return max_pixels
    return max(max_pixels, _MOST_STREAMED_PIXELS)

"""Raw Deflate, without zlib's header and checksum, since a compressed file has its own."""

import zlib

from bayesinr.errors import damaged

RAW = -15  # zlib's `wbits` for a raw stream with the largest window.
_LARGE_BYTES = 2**21  # From this size on, the best level takes too long for what it saves.
_BEST_LEVEL = 9
_QUICKER_LEVEL = 6


def deflate(data: bytes) -> bytes:
    """Return the data as a raw Deflate stream."""
    level = _BEST_LEVEL if len(data) < _LARGE_BYTES else _QUICKER_LEVEL
    return zlib.compress(data, level, RAW)


def inflate(data: bytes, limit: int, name: str) -> bytes:
    """Return the content of exactly one raw Deflate stream, which has at most `limit` bytes.

    It raises `FormatError` for anything else, and calls the content `name` there.
    """
    stream = zlib.decompressobj(RAW)
    try:
        content = stream.decompress(data, limit + 1)
    except zlib.error as error:
        raise damaged(f"its {name} cannot be unpacked") from error
    if len(content) > limit:
        raise damaged(f"its {name} inflates past the limit of {limit:,} bytes")
    if not stream.eof or stream.unused_data:
        raise damaged(f"its {name} has the wrong length")
    return content

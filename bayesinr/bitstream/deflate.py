"""Raw Deflate, with no header or checksum: the file has its own."""

import zlib

from bayesinr.errors import damaged

RAW = -15


def deflate(data: bytes) -> bytes:
    return zlib.compress(data, 9 if len(data) < 2**21 else 6, RAW)


def inflate(data: bytes, limit: int, name: str) -> bytes:
    """At most `limit` bytes. `name` says in an error what they are."""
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

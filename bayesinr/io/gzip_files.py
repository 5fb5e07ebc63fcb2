"""Reading and writing gzip files of any size, a few megabytes at a time.

Deflate's output depends on the library that made it. So a file's *content*, the bytes that it
inflates to, can be given back for certain, and the file itself cannot.
"""

import gzip
import struct
import threading
import zlib
from pathlib import Path
from typing import Any

from bayesinr.bitstream.deflate import RAW
from bayesinr.errors import FormatError, LimitError
from bayesinr.runtime.blobs import Blob, LazyBytes, Spool, chunks_of, stream_of

MAGIC = b"\x1f\x8b\x08"  # With the number of its one method, Deflate.
DAMAGED = (gzip.BadGzipFile, EOFError, zlib.error)
_WRAPPED = 31  # zlib's `wbits` for a stream with gzip's header and trailer.
_FIXED_HEADER_BYTES = 10
_FLAGS_AT = 3
_HAS_NAME = 0x08
_EFFORT_AT = 8
_LEVEL_OF_EFFORT = {2: 9, 4: 1}  # A header says whether its writer was at its best or its fastest.
_USUAL_LEVEL = 6
_TRAILER = struct.Struct("<II")  # The content's checksum, and its length modulo 2**32.
_START_BYTES = 2**10  # A file's header and the start of its content lie within this many.
_PIECE_BYTES = 2**22


def start_of_content(file: Blob) -> bytes:
    """Return as much of the content's start as the file's first bytes give."""
    return zlib.decompressobj(_WRAPPED).decompress(file[:_START_BYTES], _START_BYTES)


def gzip_header_of(file: Blob) -> bytes:
    """Return a file's header, without any field that would be false for another Deflate stream."""
    header = bytearray(file[:_FIXED_HEADER_BYTES])
    if header[_FLAGS_AT] == _HAS_NAME:
        name, end, _ = file[_FIXED_HEADER_BYTES:_START_BYTES].partition(b"\0")
        return bytes(header) + name + end
    header[_FLAGS_AT] = 0
    return bytes(header)


def is_gzip_header(header: bytes) -> bool:
    """Return whether some bytes could be what `gzip_header_of` gives."""
    has_length = _FIXED_HEADER_BYTES <= len(header) <= _START_BYTES
    return has_length and header.startswith(MAGIC) and gzip_header_of(header) == header


def zipped(header: bytes, content: Blob, folder: Path | None, *, compact: bool) -> Blob:
    """Return the gzip file with this header and content. A large one is spooled in `folder`."""
    level = _LEVEL_OF_EFFORT.get(header[_EFFORT_AT], _USUAL_LEVEL) if compact else 0
    deflater = zlib.compressobj(level, wbits=RAW)
    checksum = 0
    file = Spool(len(content), folder, is_output=compact and folder is not None)
    file.append(header)
    for piece in chunks_of(content):
        file.append(deflater.compress(piece))
        checksum = zlib.crc32(piece, checksum)
    file.append(deflater.flush() + _TRAILER.pack(checksum, len(content) % 2**32))
    return file.done()


def unzipped(file: Blob, most_bytes: int) -> Blob:
    """Return a file's content. A large one is spooled in the temporary folder.

    It raises `LimitError` as soon as the content passes `most_bytes`, and one of `DAMAGED` if the
    file is not all sound gzip.
    """
    spool = _inflate(file, most_bytes)
    return spool.done() if spool.is_held else _LargeContent(file, spool)


def _inflate(file: Blob, most_bytes: int) -> Spool:
    """Return a file's content in a spool."""
    spool = Spool(most_bytes, None)
    with gzip.GzipFile(fileobj=stream_of(file), mode="rb") as content:
        for piece in iter(lambda: content.read(_PIECE_BYTES), b""):
            if len(spool) + len(piece) > most_bytes:
                raise LimitError("it inflates to far more bytes than its header describes")
            spool.append(piece)
    return spool


class _LargeContent(LazyBytes):
    """A spooled content. A spool cannot be sent, so another process inflates the file again."""

    def __init__(self, file: Blob, spool: Spool) -> None:
        """Take a gzip file, and the spool that holds its content."""
        self._file = file
        self._length = len(spool)
        self._spool: Spool | None = spool
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        """Return what another process is sent."""
        return {"_file": self._file, "_length": self._length, "_spool": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Take what `__getstate__` gave."""
        self.__dict__.update(state, _lock=threading.Lock())

    def __len__(self) -> int:
        """Return the length of the content."""
        return self._length

    def read(self, start: int, count: int) -> bytes:
        """Return `count` bytes from `start`."""
        with self._lock:
            if self._spool is None:
                try:
                    self._spool = _inflate(self._file, self._length)
                except DAMAGED as error:
                    raise FormatError("it changed while it was read; run again") from error
        return self._spool.read(start, count)

"""Between a segment's samples and its bytes in the file, in two steps.

The samples are predicted, packed and padded into *stored rows*, an array of (rows, `row_bytes`).
Those are then compressed. imagecodecs has TIFF's predictors and compressions, but `fax.py` codes
a fax. Both are imported only when they are needed.
"""

import zlib

import numpy as np

from bayesinr.io.bits import pack_rows, unpack_rows
from bayesinr.io.raster.geometry import (
    BYTE_DIFFERENCES,
    NO_PREDICTOR,
    Compression,
    FaxStyle,
    Raster,
)

_STRONGEST_LEVELS = {Compression.DEFLATE: 12, Compression.LZMA: 9, Compression.ZSTD: 19}
_QUICKEST_LEVELS = {Compression.DEFLATE: 0, Compression.LZMA: 0, Compression.ZSTD: 1}
_ALONG_A_ROW = 1  # The axis of (rows, columns, channels) that predictors work on.


def stored_rows_of(raster: Raster, window: np.ndarray) -> np.ndarray:
    """Return the stored rows of (rows, columns, channels) samples of one segment."""
    row_count = len(window)
    words = np.ascontiguousarray(window).view(f"u{window.itemsize}")
    if raster.bits % 8:
        rows = pack_rows(words.reshape(row_count, -1), raster.bits)
    else:
        rows = _predicted(raster, _flipped(raster, words)).reshape(row_count, -1).view(np.uint8)
    padding = raster.row_bytes - rows.shape[1]
    return np.pad(rows, ((0, 0), (0, padding))) if padding else rows


def samples_in(raster: Raster, stored_rows: np.ndarray) -> np.ndarray:
    """Return the (rows, columns, channels) samples that a segment's stored rows hold."""
    shape = len(stored_rows), raster.segment_width, raster.channels
    if raster.bits % 8:
        return unpack_rows(stored_rows, raster.row_samples, raster.bits).reshape(shape)
    unpadded = np.ascontiguousarray(stored_rows[:, : raster.row_samples * raster.bits // 8])
    words = unpadded.view(_stored_word(raster)).reshape(shape)
    return _flipped(raster, _unpredicted(raster, words)).view(raster.dtype)


def _flipped(raster: Raster, words: np.ndarray) -> np.ndarray:
    """Return unsigned words with their top bit flipped, if the raster stores its samples so."""
    if not raster.is_top_bit_flipped:
        return words
    return words ^ words.dtype.type(1 << (raster.bits - 1))


def _stored_word(raster: Raster) -> np.dtype:
    """Return the unsigned type of a sample's size, in the file's byte order."""
    order = ">" if raster.is_big_endian else "<"
    return np.dtype(f"{order}u{raster.bits // 8}")


def _sorts_bytes(raster: Raster) -> bool:
    """Return whether its predictor sorts bytes. On samples of one byte, both only difference."""
    return raster.predictor == BYTE_DIFFERENCES and raster.bits > 8


def _predicted(raster: Raster, words: np.ndarray) -> np.ndarray:
    """Return an array whose bytes are those that are stored for these unsigned words."""
    if raster.predictor == NO_PREDICTOR:
        return words.astype(_stored_word(raster), copy=False)
    import imagecodecs

    if _sorts_bytes(raster):  # Its result has no byte order.
        return imagecodecs.floatpred_encode(words.view(f"f{words.itemsize}"), axis=_ALONG_A_ROW)
    differences = imagecodecs.delta_encode(words, axis=_ALONG_A_ROW)
    return differences.astype(_stored_word(raster), copy=False)


def _unpredicted(raster: Raster, stored_words: np.ndarray) -> np.ndarray:
    """Return the samples' bits in this machine's byte order, from what `_predicted` gave."""
    native_word = stored_words.dtype.newbyteorder("=")
    if raster.predictor == NO_PREDICTOR:
        return stored_words.astype(native_word, copy=False)
    import imagecodecs

    if _sorts_bytes(raster):
        floats = stored_words.view(f"f{stored_words.itemsize}")
        return imagecodecs.floatpred_decode(floats, axis=_ALONG_A_ROW)
    differences = stored_words.astype(native_word, copy=False)
    return imagecodecs.delta_decode(differences, axis=_ALONG_A_ROW)


def compressed(raster: Raster, stored_rows: np.ndarray, room: int | None) -> bytes:
    """Return a segment's bytes. If the usual effort gives more than `room`, it tries harder.

    With no `room`, their size does not matter, and it takes the least effort.
    """
    import imagecodecs

    compression = Compression(raster.compression)
    encode = getattr(imagecodecs, f"{compression.name.lower()}_encode")
    if room is None:
        level = {"level": _QUICKEST_LEVELS[compression]} if compression in _QUICKEST_LEVELS else {}
        return bytes(encode(stored_rows, **level))
    data = bytes(encode(stored_rows))  # PackBits packs each row of an array alone, as TIFF asks.
    if len(data) > room and compression in _STRONGEST_LEVELS:
        harder = bytes(encode(stored_rows, level=_STRONGEST_LEVELS[compression]))
        return min(data, harder, key=len)
    return data


def fax_coded(raster: Raster, window: np.ndarray, length: int) -> bytes:
    """Return the `length` bytes of a fax's segment that has these (rows, columns, 1) samples."""
    from bayesinr.io.raster.fax import fax_bytes

    return fax_bytes(window[..., 0], raster.compression, FaxStyle.of(raster.predictor), length)


def decompressed(raster: Raster, data: bytes, row_count: int) -> np.ndarray:
    """Return the stored rows in `data`. Raises `ValueError` unless it has exactly this many."""
    if raster.is_fax:
        from bayesinr.io.raster.fax import fax_pixels

        shape = row_count, raster.segment_width
        pixels = fax_pixels(data, raster.compression, FaxStyle.of(raster.predictor), shape)
        return pack_rows(pixels, raster.bits)
    most_bytes = row_count * raster.row_bytes + 1  # One more than is right shows any excess.
    if raster.compression == Compression.DEFLATE:
        data = _inflated(data, most_bytes)
    elif raster.is_compressed:
        import imagecodecs

        decode = getattr(imagecodecs, f"{Compression(raster.compression).name.lower()}_decode")
        data = decode(data, out=most_bytes)
    return np.frombuffer(data, np.uint8).reshape(row_count, raster.row_bytes)


def _inflated(data: bytes, most_bytes: int) -> bytes:
    """Return at most so many bytes of a zlib stream."""
    import imagecodecs

    try:
        return bytes(imagecodecs.deflate_decode(data, out=most_bytes))
    except RuntimeError:  # zlib is slower, but it also reads a stream that lacks its checksum.
        return zlib.decompressobj().decompress(data, most_bytes)

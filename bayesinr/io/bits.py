"""Rows of samples that have fewer bits than a byte or a word.

The samples of a row follow each other with the highest bit first, and each row is padded with
zeros to a whole byte. PNG, TIFF and PBM all pack them so.
"""

import numpy as np


def dtype_for(bits: int) -> np.dtype:
    """Return the unsigned type that holds samples of up to 16 bits."""
    return np.dtype(np.uint8 if bits <= 8 else np.uint16)


def packed_bytes(count: int, bits: int) -> int:
    """Return the bytes that a row of `count` samples takes."""
    return (count * bits + 7) // 8


def pack_rows(samples: np.ndarray, bits: int) -> np.ndarray:
    """Return the (rows, bytes) that hold the low `bits` of each of (rows, count) samples."""
    import imagecodecs

    rows, count = samples.shape
    low_bits = np.ascontiguousarray(samples, dtype_for(bits)) & (2**bits - 1)
    packed = imagecodecs.packints_encode(low_bits, bits, runlen=count)
    return np.frombuffer(packed, np.uint8).reshape(rows, packed_bytes(count, bits))


def unpack_rows(packed: np.ndarray, count: int, bits: int) -> np.ndarray:
    """Return the (rows, count) samples at the start of each of (rows, bytes)."""
    import imagecodecs

    data = packed[:, : packed_bytes(count, bits)].tobytes()
    samples = imagecodecs.packints_decode(data, dtype_for(bits), bits, runlen=count)
    return samples.reshape(len(packed), count)

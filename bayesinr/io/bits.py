"""Rows of samples that have fewer bits than a byte or a word, the highest bit first."""

import numpy as np

from bayesinr.image.picture import row_slices


def dtype_for(bits: int) -> np.dtype:
    return np.dtype(np.uint8 if bits <= 8 else np.uint16)


def pack_rows(samples: np.ndarray, bits: int) -> np.ndarray:
    """From (rows, count) to (rows, bytes). Each row is padded with zeros."""
    size, packed = dtype_for(bits).itemsize, []
    for rows in row_slices(samples):
        words = np.ascontiguousarray(samples[rows], f">u{size}")[..., None].view(np.uint8)
        packed.append(np.packbits(np.unpackbits(words, 2)[..., -bits:].reshape(len(words), -1), 1))
    return np.concatenate(packed)


def unpack_rows(data: np.ndarray, count: int, bits: int) -> np.ndarray:
    """Undo `pack_rows`."""
    samples = np.zeros((len(data), count), dtype_for(bits))
    for rows in row_slices(data):
        own = np.unpackbits(data[rows], 1, count * bits).reshape(-1, count, bits)
        for place in range(bits):
            samples[rows] = samples[rows] << 1 | own[..., place]
    return samples

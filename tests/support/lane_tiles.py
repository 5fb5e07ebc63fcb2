"""Generated tiles that reach every part of the fast lossless method, for both decoders' tests."""

import numpy as np


def smooth(shape, noise, seed=0):
    """Return (slices, rows, columns, channels) of floats from about 0 to 1, in drifting waves."""
    z, y, x, channel = np.indices(shape)
    waves = np.sin(x / 9 + z / 5) * np.cos(y / 13 + channel / 3) + np.sin((x + y) / 31)
    return 0.5 + waves / 5 + np.random.default_rng(seed).normal(0, noise, shape)


def labels(shape, cell, dtype, seed=0):
    """Return an array that is filled with convex cells about `cell` wide, each of one label."""
    rng = np.random.default_rng(seed)
    grid = [-(-side // cell) + 2 for side in shape]
    centres = rng.random((len(shape), *grid)) * cell
    names = rng.integers(0, min(np.iinfo(dtype).max, 10**9), grid).astype(dtype)
    positions = np.indices(shape)
    nearest = np.full(shape, np.inf)
    result = np.zeros(shape, dtype)
    for offset in np.ndindex(*[3] * len(shape)):
        cells = tuple(axis // cell + step for axis, step in zip(positions, offset, strict=True))
        places = (np.array(cells) - 1) * cell + centres[(slice(None), *cells)]
        distances = ((places - positions) ** 2).sum(0)
        result = np.where(distances < nearest, names[cells], result)
        nearest = np.minimum(distances, nearest)
    return result


def enlarged(band, down, across):
    """Return a band that is enlarged by these factors, by repeating its rows and its columns."""
    rows = (np.arange(int(band.shape[0] * down)) / down).astype(int)
    columns = (np.arange(int(band.shape[1] * across)) / across).astype(int)
    return band[rows][:, columns]


def spiky(shape):
    """Return int32 whose rare spikes need the last token, and more than a word of bits."""
    rng = np.random.default_rng(0)
    spikes = rng.integers(0, 2**21, shape) * (rng.random(shape) < 0.02)
    return (smooth(shape, 0.001) * 3000 + spikes).astype(np.int32)


def cases():
    """Return arrays by their names, each with the options that `compress` takes it with."""
    band = (smooth((1, 24, 30, 1), 0.02)[0, ..., 0] * 4000).astype(np.uint16)
    film = (smooth((5, 30, 40, 3), 0.004) * 250).astype(np.uint8)
    channels = (smooth((12, 28, 33, 1), 0.002) * 9000 - 4000).astype(np.int16)
    return {
        "colour-film": (film, {"axes": "TYXS"}),
        "channels": (channels.reshape(4, 3, 28, 33), {"axes": "TCYX"}),
        "bounded": (channels[:3, ..., 0], {"axes": "ZYX", "max_error": 6}),
        "labels": (labels((4, 50, 60), 9, np.uint16), {"axes": "ZYX"}),
        "many-labels": (labels((250, 400), 45, np.uint8), {}),
        "enlarged": (enlarged(band, 3, 2), {}),
        "photons": (np.random.default_rng(0).poisson(0.7, (50, 60)).astype(np.uint16), {}),
        "spikes": (spiky((2, 30, 35, 1))[..., 0], {"axes": "ZYX"}),
        "floats": (smooth((1, 30, 35, 1), 0.01)[0, ..., 0].astype(np.float32), {}),
        "one-column": (channels[..., 0, :].reshape(-1, 1), {}),
        "two-columns": (channels[..., :2, 0].reshape(-1, 2), {}),
        "one-row": (channels[..., 0, :].reshape(1, -1), {}),
        # It has two segments, all the states, and wavefronts that are not counted.
        "segments": ((smooth((1, 280, 470, 3), 0.001)[0] * 90).astype(np.uint8), {}),
    }

"""Heat maps: an amount at each pixel, such as the bits that it took, shown as a picture."""

import numpy as np

from bayesinr.image.picture import Picture

# From nothing to the most, evenly spaced: black, purple, red, orange and white.
_COLOURS = np.array([(0, 0, 0), (70, 20, 120), (200, 50, 70), (250, 160, 20), (255, 255, 255)])
_BLUR_RADIUS = 2  # Single coefficients are too noisy to read, so the map averages this far.
_WHITE_QUANTILE = 0.995  # The few amounts above this one would leave the rest of the map dark.
_LEAST_WHITE = 1e-6  # It keeps a map of zeros from being divided by zero.


def over_pixels(cells: np.ndarray, sides: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
    """Share each cell's amount evenly among its pixels, and return float32 (height, width).

    `cells` is a grid of amounts. `sides` is a cell's (height, width), and `size` the picture's,
    whose edges cut the last cells short.
    """
    amounts = cells
    for axis, (count, side, length) in enumerate(zip(cells.shape, sides, size, strict=True)):
        covered = np.minimum(side, length - side * np.arange(count))
        shares = amounts / np.expand_dims(covered, 1 - axis)
        amounts = shares.astype(np.float32).repeat(covered, axis)
    return amounts


def heat_picture(amounts: np.ndarray) -> tuple[Picture, float]:
    """Return the heat map of (height, width) amounts, and the amount that its white stands for."""
    blurred = _blurred_down(_blurred_down(amounts).T).T
    white = max(float(np.quantile(blurred, _WHITE_QUANTILE)), _LEAST_WHITE)
    indices = (255 * blurred / white).clip(0, 255).astype(np.uint8)
    return Picture(pixels=_palette()[indices]), white


def _blurred_down(amounts: np.ndarray) -> np.ndarray:
    """Return (height, width) with each amount averaged with those above and below it."""
    padded = np.pad(amounts, ((_BLUR_RADIUS, _BLUR_RADIUS), (0, 0)), "edge")
    taps = 2 * _BLUR_RADIUS + 1
    return np.asarray(sum(padded[tap : tap + len(amounts)] for tap in range(taps))) / taps


def _palette() -> np.ndarray:
    """Return the map's colours from black to white, as uint8 (256, 3)."""
    stops = range(len(_COLOURS))
    places = np.linspace(0, len(_COLOURS) - 1, 256)
    channels = [np.interp(places, stops, channel) for channel in _COLOURS.T]
    return np.stack(channels, 1).astype(np.uint8)

"""A quantity at each pixel, such as the bits that it took, as a picture."""

import numpy as np

from bayesinr.image.picture import Picture

_HEAT = np.array([(0, 0, 0), (70, 20, 120), (200, 50, 70), (250, 160, 20), (255, 255, 255)])
_RADIUS = 2  # Single coefficients are too noisy to read, so the picture averages this far.


def over_pixels(cells: np.ndarray, sides: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
    """Share each cell's amount among the pixels that it covers. `size` is (height, width)."""
    for axis, (count, side, length) in enumerate(zip(cells.shape, sides, size, strict=True)):
        covered = np.minimum(side, length - side * np.arange(count))
        cells = (cells / np.expand_dims(covered, 1 - axis)).astype(np.float32).repeat(covered, axis)
    return cells


def heat_picture(amounts: np.ndarray) -> tuple[Picture, float]:
    """From black for nothing to white, and the amount that white stands for."""
    for _ in range(2):
        wide, count = np.pad(amounts, ((_RADIUS,) * 2, (0, 0)), "edge"), 2 * _RADIUS + 1
        amounts = np.transpose(sum(wide[n : n + len(amounts)] for n in range(count))) / count
    white = max(float(np.quantile(amounts, 0.995)), 1e-6)
    ramp = np.linspace(0, len(_HEAT) - 1, 256)
    colours = np.stack([np.interp(ramp, range(len(_HEAT)), x) for x in _HEAT.T], 1).astype(np.uint8)
    return Picture(pixels=colours[(255 * amounts / white).clip(0, 255).astype(np.uint8)]), white

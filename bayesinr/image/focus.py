"""The parts of a picture that the user says matter most.

Each such *region* is a rectangle, or a grey mask of the picture's size whose white matters most.
"""

import math
from collections.abc import Sequence

import numpy as np

from bayesinr.image.lanczos import resampled
from bayesinr.settings import Mask, Rectangle, Region


def misfit_of(regions: Sequence[Region], height: int, width: int) -> str | None:
    """Return why the regions do not suit a picture of this size, or `None` if they do."""
    for region in regions:
        if isinstance(region, Mask):
            if region.samples.shape != (height, width):
                rows, columns = region.samples.shape
                return (
                    f"it is {width}x{height}, but the focus mask {region.name} is "
                    f"{columns}x{rows}; give a mask of the picture's size"
                )
        elif region.left >= width or region.top >= height:
            rectangle = ",".join(map(str, region))
            return f"the focus {rectangle} lies outside its {width}x{height} pixels"
    return None


def resized_regions(
    regions: Sequence[Region], old: tuple[int, int], new: tuple[int, int]
) -> tuple[Region, ...]:
    """Return the regions of a picture of the (width, height) `old`, once it has the size `new`."""
    across = new[0] / old[0]
    down = new[1] / old[1]
    resized = list[Region]()
    for region in regions:
        if isinstance(region, Mask):
            resized.append(Mask(region.name, resampled(region.samples, *new)))
            continue
        left = math.floor(across * region.left)
        top = math.floor(down * region.top)
        right = math.ceil(across * (region.left + region.width))
        bottom = math.ceil(down * (region.top + region.height))
        resized.append(Rectangle(left, top, right - left, bottom - top))
    return tuple(resized)


def importance_of(regions: Sequence[Region], height: int, width: int) -> np.ndarray:
    """Return how much each pixel matters, from 0 to 1, as float32 (height, width).

    Where regions overlap, the highest counts.
    """
    importance = np.zeros((height, width), np.float32)
    for region in regions:
        if isinstance(region, Mask):
            np.maximum(importance, region.samples / np.float32(255), out=importance)
        else:
            rows = slice(region.top, region.top + region.height)
            columns = slice(region.left, region.left + region.width)
            importance[rows, columns] = 1
    return importance


def islands_of(marked: np.ndarray, most: int) -> list[np.ndarray]:
    """Return the connected components of a boolean plane, the largest first, each as such a plane.

    There are at most `most` of them, and the last holds all that are left over.
    """
    padded = np.pad(marked, 1)  # The border keeps one row's end apart from the next one's start.
    islands = _connected_components(padded)
    islands.sort(key=lambda island: (-len(island), min(island)))
    numbers = np.full(padded.shape, -1)
    for number, island in enumerate(islands):
        numbers.flat[island] = min(number, most - 1)
    return [numbers[1:-1, 1:-1] == number for number in range(min(len(islands), most))]


def _connected_components(plane: np.ndarray) -> list[list[int]]:
    """Return the flat indices of each group of true cells that touch along their sides."""
    width = plane.shape[1]
    unvisited = set(np.flatnonzero(plane).tolist())
    components = []
    while unvisited:
        component = [unvisited.pop()]
        for cell in component:  # The list grows while it is gone through.
            neighbours = unvisited & {cell - width, cell - 1, cell + 1, cell + width}
            unvisited -= neighbours
            component += neighbours
        components.append(component)
    return components

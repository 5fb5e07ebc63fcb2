"""The parts of a picture that matter most: rectangles, and grey masks."""

from collections.abc import Sequence

import numpy as np

from bayesinr.settings import Mask, Region


def misfit_of(regions: Sequence[Region], height: int, width: int) -> str | None:
    """Why the regions do not suit a picture of this size."""
    for region in regions:
        if isinstance(region, Mask):
            if region.samples.shape != (height, width):
                rows, columns = region.samples.shape
                return (
                    f"it is {width}x{height}, but the focus mask {region.name} is "
                    f"{columns}x{rows}; give a mask of the picture's size"
                )
        elif region.left >= width or region.top >= height:
            return (
                f"the focus {','.join(map(str, region))} lies outside its {width}x{height} pixels"
            )
    return None


def importance_of(regions: Sequence[Region], height: int, width: int) -> np.ndarray:
    """(height, width), from 0 to 1. Where regions overlap, the highest counts."""
    importance = np.zeros((height, width), np.float32)
    for region in regions:
        if isinstance(region, Mask):
            np.maximum(importance, region.samples / np.float32(255), out=importance)
        else:
            importance[region.top :, region.left :][: region.height, : region.width] = 1
    return importance


def islands_of(marked: np.ndarray, most: int) -> list[np.ndarray]:
    """The connected parts of a plane, from the largest. The last holds all that are left over."""
    padded = np.pad(marked, 1)
    left, width, parts = set(np.flatnonzero(padded).tolist()), padded.shape[1], []
    while left:
        part = [left.pop()]
        for at in part:
            near = left & {at - width, at - 1, at + 1, at + width}
            left -= near
            part += near
        parts.append(part)
    parts.sort(key=lambda part: (-len(part), min(part)))
    labels = np.full(padded.shape, -1)
    for number, part in enumerate(parts):
        labels.flat[part] = min(number, most - 1)
    return [labels[1:-1, 1:-1] == number for number in range(min(len(parts), most))]

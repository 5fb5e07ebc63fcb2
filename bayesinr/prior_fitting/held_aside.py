"""Holding some images aside, so that a prior is measured on pictures that it was not fitted to."""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.registry.kinds import EXACT_KIND
from bayesinr.codecs.registry.trainers import trainer_class
from bayesinr.image.picture import Picture
from bayesinr.training.pool import Reader, Source, area_of, random_window

_HELD_SHARE = 0.15  # At most this share of the images is held aside,
_MOST_HELD = 32  # and at most this many.


class Split(NamedTuple):
    """The images of a run, parted into those to fit to and those to measure on."""

    training: list[Source]
    held: list[Picture]  # One window of each image that is held aside.
    held_sources: list[Source]  # Those images.
    area_scale: float  # The area of those whole images, over that of their windows.


def images_to_hold_aside(count: int) -> int:
    """Return the fewest images of which `count` are held aside."""
    return math.floor((count - 1) / _HELD_SHARE) + 1


def hold_aside(sources: list[Source], kind: str, read: Reader) -> Split:
    """Return the split of the sources for a prior of this kind. It is the same on every run."""
    trainer_type = trainer_class(kind)
    rng = np.random.default_rng(0)
    most_held = min(math.ceil(_HELD_SHARE * len(sources)), len(sources) - 1, _MOST_HELD)
    shuffled = [sources[index] for index in rng.permutation(len(sources))]
    # One image that can be read must be left to fit to.
    spared = next((source for source in reversed(shuffled) if read(source)), None)

    training = list(sources)
    held: list[Picture] = []
    held_sources = []
    held_area = 0
    whole_area = 0
    for source in shuffled[:most_held]:
        if held_area >= trainer_type.held_pixels:
            break
        if source is spared:
            continue
        parts = read(source)
        if not parts:
            continue
        middle_part = parts[len(parts) // 2]
        window = random_window(middle_part, trainer_type.held_side, trainer_type.held_side, rng)
        held.append(window)
        held_sources.append(source)
        held_area += area_of(window)
        whole_area += sum(map(area_of, parts)) if kind == EXACT_KIND else middle_part.area
        training.remove(source)
    return Split(training, held, held_sources, whole_area / max(held_area, 1))

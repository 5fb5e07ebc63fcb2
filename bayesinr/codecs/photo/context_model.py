"""The context model's course over the pyramid, from coarse to fine."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.layout import (
    LOW,
)
from bayesinr.codecs.photo.level import Latents, Level
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.pyramid import interleave, level_sizes
from bayesinr.runtime.threads import Threads

L = TypeVar("L", bound="Level")


def coded_levels(
    networks: Networks, canvas: Canvas, latents: Latents, threads: Threads, kind: type[L]
) -> Iterator[L]:
    """Each level once it is finished, from the coarsest."""
    low, level = latents.average(), None
    for index in reversed(range(len(level_sizes(canvas.height, canvas.width)) - 1)):
        parent, level = level, kind(networks, canvas, index)
        if parent:
            level.inherit(parent, threads)
            low = interleave(parent.bands(parent.planes), np.empty((*parent.size, 3), np.float32))
        del parent
        level.grid.view(level.planes[LOW])[:] = low
        del low
        level.enter(threads)
        level.code(latents, threads)
        level.drop_bends()
        if index:
            level.correct(threads)
        level.undo()
        yield level


def run_context_model(
    networks: Networks, canvas: Canvas, latents: Latents, threads: Threads, index: int = 0
) -> Level:
    """The finest level, or that of this index. No other is held for longer than it is needed."""
    finished = filter(
        lambda level: level.index == index, coded_levels(networks, canvas, latents, threads, Level)
    )
    return next(finished)

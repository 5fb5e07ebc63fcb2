"""Refining a large picture in a bounded time, by taking steps only in the windows where they pay.

*Refinement* changes the picture that will be quantised, its *target*, so that it costs less. A step
of it takes as long at every pixel, but it saves more where there are more bits, and each further
step saves less. So the *work*, counted in pixels times steps, goes to the busy windows first. A
clear sky gets none. `refine.py` explains the other terms.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.lossy_tiles import Box
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.layout import DETAIL_BANDS
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.rate_distortion import code_and_decode, distortion_rise
from bayesinr.codecs.photo.refine import Refined, Refiner
from bayesinr.codecs.photo.windows import LARGEST_SIDE, parts_of
from bayesinr.curves import Point
from bayesinr.inr.network.inference import Siren
from bayesinr.progress import Progress, no_progress
from bayesinr.runtime.threads import Threads
from bayesinr.runtime.workers import map_in_order
from bayesinr.step_size import ERROR_WEIGHT

_SIDE = 768  # In pixels. Smaller windows follow the picture's detail better, but have more edges.
_RATED_LEVELS = 4  # Nearly all of refinement's gain is in this many of the finest levels.
_GAIN_DECAY = 0.3  # Each step gains about this share of what the step before it did.
_GAIN_POWER = 0.6  # On cameras' photos, a step's gain grows as this power of a window's rate.
# Windows that are refined side by side cover at most one part in this many of a large picture. They
# then take no more memory than a pass over the whole of it does.
_PARTS_IN_MEMORY = 4


class Allotment(NamedTuple):
    """A window on a picture, and how many steps of refinement it gets."""

    window: Box
    canvas: Canvas  # The window's own.
    steps: int  # A coarse step at the end is not counted, since it takes little time.


def rough_rates(pyramid: list[list[np.ndarray]], canvas: Canvas, level: int) -> np.ndarray:
    """Return a measure of the rate at each position of a level, as (rows, columns).

    A coefficient counts as the logarithm of its size in local quantiser steps, or as 0 if it is
    below one step. If an earlier picture predicts this one, its coefficient is first subtracted.
    """
    # A band may lack the level's last row or column. These two have all its rows, and its columns.
    _, across, down, _ = pyramid[level]
    rates = np.zeros((len(across), down.shape[1], 3), np.float32)
    details = canvas.map.with_ratios(level, pyramid[level])
    for number, (band, ratios) in zip(DETAIL_BANDS, details, strict=True):
        predicted = canvas.reference.pyramid[level][number] if canvas.reference else 0
        sizes = np.abs(band - predicted)
        sizes *= 1 / (canvas.step * ratios)
        rates[: len(band), : band.shape[1]] += np.log(np.maximum(sizes, 1, out=sizes), out=sizes)
    luma, first_chroma, second_chroma = rates.transpose(2, 0, 1)
    return luma + first_chroma + second_chroma


def allot_steps(
    pyramid: list[list[np.ndarray]], canvas: Canvas, work: float, most_steps: int
) -> list[Allotment]:
    """Share out at most `work` pixel-steps, and return the windows that get some, busiest first."""
    parts = parts_of(canvas, _SIDE)
    areas = np.array([part.height * part.width for _, part in parts])
    rates = np.zeros(len(parts))
    for level in range(min(_RATED_LEVELS, len(pyramid))):
        side = 2 << level  # The pixels along one position.
        level_rates = rough_rates(pyramid, canvas, level)
        for number, (window, _) in enumerate(parts):
            positions = tuple(slice(span.start // side, span.stop // side) for span in window)
            rates[number] += level_rates[positions].sum()

    # Each possible step has a row for its window, and a column for its number there.
    gains_per_pixel = np.outer((rates / areas) ** _GAIN_POWER, _GAIN_DECAY ** np.arange(most_steps))
    best_first = np.argsort(-gains_per_pixel, axis=None, kind="stable")
    gainful_steps = best_first[: np.count_nonzero(gains_per_pixel)]
    step_windows = gainful_steps // most_steps  # The number of each step's window.
    afforded_windows = step_windows[areas[step_windows].cumsum() <= work]
    step_counts = np.bincount(afforded_windows, minlength=len(parts))
    busiest_first = dict.fromkeys(afforded_windows.tolist())  # Each window once, in that order.
    allotments = []
    for number in busiest_first:
        window, part = parts[number]
        allotments.append(Allotment(window, part, int(step_counts[number])))
    return allotments


def refine_allotted(
    refiner: Refiner,
    target: np.ndarray,
    allotments: list[Allotment],
    siren: Siren,
    log: list[Point] | None,
    progress: Progress,
) -> bool:
    """Refine the allotted windows of the planes `target` in place, and return whether that helped.

    `target` must start as the original. Each window has one thread. Only the first is logged, and
    it stands for all in the judgement, since coding the whole picture twice would take too long.
    If the result is `False`, `target` is left partly refined, and the caller must discard it.
    """
    lone_refiner = replace(refiner, threads=Threads(), machine=replace(refiner.machine, threads=1))

    def refine_window(number: int) -> bool:
        """Refine one window, and return `False` if it is the first and has become worse."""
        window, canvas, steps = allotments[number]
        is_first = number == 0
        original = target[window].copy()
        picture = Refined(target[window], original, canvas, siren, log if is_first else None)
        lone_refiner.refine([picture], range(steps + int(refiner.ends_coarsely)), no_progress)
        return not is_first or _cost_rise(lone_refiner, picture) <= 0

    # However small the picture is, the windows may take as much memory as one of the largest side.
    pixels_at_once = max(target[..., 0].size // _PARTS_IN_MEMORY, LARGEST_SIDE**2)
    thread_count = min(refiner.threads.count, pixels_at_once // _SIDE**2)
    total_steps = sum(allotment.steps for allotment in allotments)
    steps_done = 0
    verdicts = map_in_order(refine_window, range(len(allotments)), thread_count)
    for has_helped, allotment in zip(verdicts, allotments, strict=True):
        if not has_helped:
            return False
        steps_done += allotment.steps
        progress(steps_done / total_steps)
    return True


def _cost_rise(refiner: Refiner, picture: Refined) -> float:
    """Return how many more nats a picture costs if its target is quantised, not its original."""

    def coded(planes: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the size in nats and the decoded planes, when these planes are quantised."""
        search = TrellisSearch(
            analyse(planes),
            picture.canvas,
            refiner.threads,
            states=refiner.states,
            error_weight=ERROR_WEIGHT,
        )
        return code_and_decode(refiner.networks, search, picture.siren)

    plain_nats, plain = coded(picture.planes)
    refined_nats, refined = coded(picture.target)
    eye = refiner.machine if refiner.for_eye else None
    error_nats = distortion_rise(picture.planes, plain, refined, picture.canvas, eye)
    return refined_nats - plain_nats + error_nats

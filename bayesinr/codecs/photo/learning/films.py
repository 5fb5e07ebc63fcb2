"""Examples with a reference: the next frames of a few made-up films.

A film runs on over many steps of the fit. A small bias that each frame adds to the last shows
only in a long chain of references, and the networks must see it to learn to leave it out.
"""

from dataclasses import dataclass

import numpy as np

from bayesinr.codecs.photo.context_model import run_context_model
from bayesinr.codecs.photo.gain_estimation import match_reference
from bayesinr.codecs.photo.learning.examples import Example
from bayesinr.codecs.photo.learning.frames import Film
from bayesinr.codecs.photo.learning.weights import search_of
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.runtime.threads import Threads

_RUNNING = 6  # Films that go on side by side.
_FRAMES, _STILL_FRAMES = (1, 6), (3, 28)  # The fewest and the most after the key picture.
_KEY_STEPS = 0, 0, 0, -40, -160, 60  # The most that a key picture's step index differs by.


@dataclass
class _RunningFilm:
    film: Film
    last: Example  # The frame that the next one refers to.
    step_index: int
    frames_left: int


def _next_frame(running: _RunningFilm, networks: Networks) -> Example:
    """Advance a film, and return its new frame with the decoded last one as its reference."""
    planes, canvas = running.last
    frame = running.film.frame()
    with np.errstate(all="ignore"):  # A fit may diverge.
        level = run_context_model(networks, canvas, search_of(planes, canvas), Threads())
        decoded = np.nan_to_num(level.exact_planes())
        match = match_reference(decoded, analyse(frame), canvas.step, colour=canvas.colour)
    canvas = canvas._replace(step_index=running.step_index, reference=match.reference)
    running.last = Example(frame, canvas)
    running.frames_left -= 1
    return running.last


class Films:
    """The films that are running. When one ends, an ordinary example is the scene of the next."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self._running: list[_RunningFilm] = []

    def _started(self, scene: Example) -> _RunningFilm:
        (rng,) = self.rng.spawn(1)
        canvas = scene.canvas
        film = Film(scene.planes, canvas.step, rng, colour=canvas.colour)
        index = max(canvas.step_index + int(rng.choice(_KEY_STEPS) * rng.random()), 0)
        key = Example(film.frame(), canvas._replace(colour=film.colour, step_index=index))
        frames = rng.integers(*_STILL_FRAMES if film.is_still else _FRAMES, endpoint=True)
        return _RunningFilm(film, key, canvas.step_index, int(frames))

    def in_place_of(
        self, scenes: list[Example], networks: Networks, threads: Threads
    ) -> list[Example]:
        """Return as many frames as there are scenes. A scene starts a film if there is room."""
        room = max(_RUNNING, len(scenes)) - len(self._running)
        self._running += map(self._started, scenes[: max(room, 0)])
        chosen = self.rng.permutation(len(self._running))[: len(scenes)]
        frames = threads.map(lambda n: _next_frame(self._running[n], networks), chosen)
        self._running = [x for x in self._running if x.frames_left]
        return frames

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

_RUNNING = 6
_FRAMES, _STILL_FRAMES = (1, 6), (3, 28)  # The fewest and the most after the key picture.
_KEY_STEPS = 0, 0, 0, -40, -160, 60  # The most that its step index differs by.


@dataclass
class _Running:
    film: Film
    last: Example
    step_index: int
    left: int


class Films:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self._running = rng, list[_Running]()

    def _started(self, scene: Example) -> _Running:
        (rng,), canvas = self.rng.spawn(1), scene.canvas
        film = Film(scene.planes, canvas.step, rng, colour=canvas.colour)
        index = max(canvas.step_index + int(rng.choice(_KEY_STEPS) * rng.random()), 0)
        key = Example(film.frame(), canvas._replace(colour=film.colour, step_index=index))
        frames = rng.integers(*_STILL_FRAMES if film.is_still else _FRAMES, endpoint=True)
        return _Running(film, key, canvas.step_index, int(frames))

    def in_place_of(
        self, scenes: list[Example], networks: Networks, threads: Threads
    ) -> list[Example]:
        """Each is the scene of a new film, if there is room for one."""

        def advanced(own: _Running) -> Example:
            (planes, canvas), frame = own.last, own.film.frame()
            with np.errstate(all="ignore"):  # A fit may diverge.
                known = run_context_model(
                    networks, canvas, search_of(planes, canvas), Threads()
                ).exact_planes()
                match = match_reference(
                    np.nan_to_num(known), analyse(frame), canvas.step, colour=canvas.colour
                )
            canvas = canvas._replace(step_index=own.step_index, reference=match.reference)
            own.last, own.left = Example(frame, canvas), own.left - 1
            return own.last

        room = max(_RUNNING, len(scenes)) - len(self._running)
        self._running += map(self._started, scenes[: max(room, 0)])
        chosen = self.rng.permutation(len(self._running))[: len(scenes)]
        examples = threads.map(advanced, (self._running[n] for n in chosen))
        self._running = [x for x in self._running if x.left]
        return examples
